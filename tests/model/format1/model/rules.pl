% likeMusic/2, objective ranking

% Users with music ratings: NDCG@10 1.0000 on the 40 held-out examples that set the weights; the best constant rule, popularity, has 0.2868
% support 40, probability 0.247, lift 5.93, weight 99.6%
P::likeMusic(U,I) :- ratedMusic(U,J,Rating,Place,Days), Place =< 2, musicNext(J,I,Count,Raters,Affinity,Likeness,Era), musicPopularity(I,Fans,Latest,Trend), musicHistory(U,Ratings), P is max(2.0e-09,1-exp(-0.3336*Rating**0.03*Place**(-0.71)*Days**(-0.01)*Count**2.0*Raters**(-0.76)*Affinity**1.62*Likeness**0.02*Era**0.76*Fans**(-0.59)*Latest**(-0.46)*Trend**(-0.28)*Ratings**(-0.21))).
% support 40, probability 0.0417, lift 1, weight 0.1%
P::likeMusic(U,I) :- musicPopularity(I,Fans,_Latest,_Trend), musicHistory(U,Ratings), P is max(2.0e-09,1-exp(-1.543e-05*Fans**1.0*Ratings**(-0.3))).

% Users new to music: NDCG@10 0.2946 on the 29 held-out examples that set the weights; the best constant rule, popularity, has 0.2913
% support 99, probability 0.0417, lift 1, weight 100.0%
P::likeMusic(U,I) :- musicPopularity(I,Fans,Latest,_Trend), newToMusic(U), P is max(2.0e-09,1-exp(-0.006696*Fans**0.79*Latest**(-0.11))).

% What the rules read, besides your facts:
%   musicHistory/2: the user has this many music ratings, and at least one
%   musicNext/7: counted: users who rated the second item soon after the first; then one more than the first item's raters, their affinity, their likeness and how close their eras are
%   musicPopularity/4: counted: 1 + likes, 0.5 + likes late in their user's history, and 0.1 + likes late in time
%   newToMusic/1: the user has no music rating
%   ratedMusic/5: the user rated the music item, with the rating (at least 0.1), its place from the end of the history (1 is the latest) and one more than the days between it and the latest
