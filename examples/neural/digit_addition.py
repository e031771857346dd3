"""Learn to read handwritten digits from their sums alone.

    python examples/neural/digit_addition.py [--digits 2]

The network never sees a digit's label. The images are the UCI handwritten digits by E. Alpaydin and C. Kaynak, as
scikit-learn ships them.
"""

import argparse

import torch
from sklearn.datasets import load_digits
from torch import nn

import logicrec as lr

PROGRAM = """
nn(reader, [Image], Digit, [0,1,2,3,4,5,6,7,8,9]) :: digit(Image, Digit).

value([], N, N).
value([Image|Rest], Before, N) :- digit(Image, D), Next is 10*Before + D, value(Rest, Next, N).

addition(Xs, Ys, Sum) :- value(Xs, 0, X), value(Ys, 0, Y), Sum is X + Y.
"""

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--digits", type=int, choices=(1, 2), default=1, help="digits in each of the two numbers")
parser.add_argument("--steps", type=int, default=600)
options = parser.parse_args()
torch.manual_seed(0)

pixels, labels = load_digits(return_X_y=True)
images, labels = torch.tensor(pixels / 8 - 0.6, dtype=torch.float32), torch.tensor(labels)
training, test = torch.randperm(len(images)).split(1400)

query, names = ("addition([A], [B], Sum)", "AB") if options.digits == 1 else ("addition([A,B], [C,D], Sum)", "ABCD")
digit_weights = 10 ** torch.arange(options.digits).flip(0).repeat(2)


def draw_batch(pool, count):
    """Return `count` random images from the indices `pool` for each variable, and the sums of their numbers."""
    indices = pool[torch.randint(len(pool), (len(names), count))]
    return dict(zip(names, images[indices], strict=True)), digit_weights @ labels[indices]


reader = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10), nn.Softmax(dim=-1))
program = lr.NeuralProgram(PROGRAM, networks={"reader": reader})
optimizer = torch.optim.Adam(program.parameters(), lr=0.01)

for step in range(options.steps):
    inputs, sums = draw_batch(training, 64)
    loss = program.loss(query, Sum=sums, **inputs)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 100 == 0:
        print(f"step {step:4}  loss {loss.item():.3f}")

with torch.no_grad():
    digits = torch.tensor(program.answers("digit(Image, Digit)", Image=images[test]).best())
    inputs, sums = draw_batch(test, 1000)
    predicted = torch.tensor(program.answers(query, **inputs).best())
print(f"digits read correctly, of {len(test)} unseen images: {(digits == labels[test]).float().mean():.1%}")
print(f"sums right, of 1000 made of those images: {(predicted == sums).float().mean():.1%}")
