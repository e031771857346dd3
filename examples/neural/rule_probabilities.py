"""Learn the probabilities of rules from observed outcomes, and write the learned program back as ProbLog.

    python examples/neural/rule_probabilities.py

The outcomes are generated. Each says whether someone bought an album, but never which rule made them do it.
"""

import torch

import logicrec as lr

PROGRAM = r"""
t(_)::fan.
t(_)::friend_has_it.
t(_)::expensive.

t(_)::buys :- fan.
t(_)::buys :- friend_has_it.
t(_)::buys.
t(_)::\+buys :- expensive, \+fan.
"""
TRUTH = torch.tensor([0.3, 0.4, 0.5, 0.8, 0.35, 0.1, 0.6])
"""In the order of the program."""

torch.manual_seed(0)
fan, friend, expensive, by_fan, by_friend, by_base_rate, vetoed = (torch.rand(20_000, 7) < TRUTH).T
buys = (fan & by_fan | friend & by_friend | by_base_rate) & ~(expensive & ~fan & vetoed)
observed = {"fan": fan, "friend_has_it": friend, "expensive": expensive}

program = lr.NeuralProgram(PROGRAM)
optimizer = torch.optim.Adam(program.parameters(), lr=0.1)
steps = 500
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
for _ in range(steps):
    rows = torch.randint(len(buys), (512,))
    evidence = {fact: truth[rows] for fact, truth in observed.items()}
    loss = program.loss("buys", buys[rows], evidence=evidence)
    loss += sum(program.loss(fact, truth) for fact, truth in evidence.items())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()

print("true  learned")
for truth, (clause, learned) in zip(TRUTH, program.learned_probabilities(), strict=True):
    print(f"{truth:.2f}  {learned:7.3f}  {clause}")
with torch.no_grad():
    explained = program("fan", evidence="buys, expensive")
print(f"\nA buyer of an expensive album is a fan with probability {explained:.3f}", end="")
print(f" (in the data: {fan[buys & expensive].float().mean():.3f}).\n\n{program.to_text()}", end="")
