base(likeMusic(user,music)).
base(musicGenre(music,genre)).
ratings(likeMusic/2).
grammar(default).
option(objective,ranking).
option(threshold,0.8).
option(music_scale,5).
learn(likeMusic/2).
