0.5::\+likeMusic(U,I) :- soldOut(I).
