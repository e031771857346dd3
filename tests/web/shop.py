"""A hand-written model whose rules read other users and small counts, and whose titles look like code."""

from logicrec.logic.constants import encode_atom

TOKEN = "open-sesame"
OTHER_USERS = ("bobby", "carla", "dmitri")
TITLES = (
    "<script>window.ran=1</script>",
    '<img src=x onerror="window.ran=1">',
    "=1+1",
    "[bold]",
    "a'). evil(",
    "Amélie {0} $1",
)
PROGRAM = "".join(f"musicTitle(m{number},{encode_atom(title)}).\n" for number, title in enumerate(TITLES)) + (
    r"""
base(likeMusic(user,music)). base(musicGenre(music,genre)). base(musicPrice(music,price)).
base(userCity(user,city)). base(friend(user,user)). learn(likeMusic/2).
musicGenre(m0,jazz). musicGenre(m1,jazz). musicGenre(m2,jazz). musicGenre(m3,pop). musicGenre(m4,pop).
musicGenre(m5,'<b>folk</b>').
musicPrice(m0,5). musicPrice(m1,10). musicPrice(m2,20). musicPrice(m3,30). musicPrice(m4,5).
soldOut(m2). wish(ann,m4). wish(bobby,m3).
userCity(ann,oslo). userCity(bobby,lima). friend(ann,bobby). friend(ann,carla).
likeMusic(ann,m0). likeMusic(bobby,m0). likeMusic(bobby,m3). likeMusic(carla,m0). likeMusic(carla,m3).
likeMusic(dmitri,m1). likeMusic(dmitri,m4).
cheap(I) :- musicPrice(I,P), P < 15.
wished(I) :- wish(V,I).
friendsPick(U,I) :- friend(U,V), likeMusic(V,I).
endless(I) :- musicGenre(I,_), between(1,100000000,N), N < 0.
fans(I,N) :- musicGenre(I,_), findall(V,wish(V,I),Vs), length(Vs,N), N > 0.

0.01::likeMusic(U,I) :- musicGenre(I,_).
0.2::likeMusic(U,I) :- likeMusic(U,J), musicGenre(J,G), musicGenre(I,G).
0.3::likeMusic(U,I) :- friend(U,V), likeMusic(V,I).
0.1::likeMusic(U,I) :- wish(V,I), V \= U.
0.1::likeMusic(U,I) :- likeMusic(dmitri,I).
0.1::likeMusic(U,I) :- fans(I,N).
0.5::\+likeMusic(U,I) :- soldOut(I).
"""
)
