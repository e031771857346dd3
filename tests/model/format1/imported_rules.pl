% likeMusic/2, objective ranking

% Users with music ratings: NDCG@10 1.0000 on the 241 held-out examples that set the weights; the best constant rule, popularity, has 0.2966
% support 241, probability 0.204, lift 5.5, weight 42.6%
P::likeMusic(U,I) :- ratedMusic(U,J,Rating,Place,Days), Place =< 2, musicPredictsNext(J,I,Weight,Raters,Affinity,Likeness,Era), musicPopularity(I,Fans,Latest,Trend), musicHistory(U,Ratings), P is max(2.0e-09,1-exp(-0.00782*Rating**0.04*Place**(-0.46)*Days**0.24*Weight**3.5*Raters**(-0.31)*Affinity**2.82*Likeness**0.32*Era**0.86*Fans**(-0.51)*Latest**(-0.5)*Trend**(-0.36)*Ratings**(-0.24))).
% support 11, probability 0.733, lift 19.8, weight 14.4%
likeMusic(U,i8) :- lastLikedMusic(U,i7).
% support 8, probability 0.8, lift 21.6, weight 10.4%
likeMusic(U,i0) :- lastLikedMusic(U,i23).
% support 8, probability 0.889, lift 24, weight 10.1%
likeMusic(U,i16) :- lastLikedMusic(U,i15).
% support 5, probability 0.5, lift 13.5, weight 6.1%
likeMusic(U,i0) :- dislikedMusic(U,i23).
% support 4, probability 0.267, lift 7.2, weight 4.4%
likeMusic(U,i9) :- dislikedMusic(U,i8).
% support 3, probability 0.176, lift 4.76, weight 3.5%
likeMusic(U,i16) :- dislikedMusic(U,i15).
% support 3, probability 0.333, lift 9, weight 3.1%
likeMusic(U,i1) :- dislikedMusic(U,i0).
% support 3, probability 0.25, lift 6.75, weight 3.1%
likeMusic(U,i17) :- dislikedMusic(U,i16).
% support 241, probability 0.037, lift 1, weight 0.0%
P::likeMusic(U,I) :- musicPopularity(I,Fans,_Latest,_Trend), musicHistory(U,Ratings), P is max(2.0e-09,1-exp(-5.35e-07*Fans**1.0*Ratings**(-0.3))).

% Users new to music: NDCG@10 0.3271 on the 127 held-out examples that set the weights; the best constant rule, popularity, has 0.3258
% support 557, probability 0.037, lift 1, weight 100.0%
P::likeMusic(U,I) :- musicPopularity(I,Fans,Latest,Trend), newToMusic(U), P is max(2.0e-09,1-exp(-0.0002575*Fans**1.2*Latest**0.01*Trend**(-0.05))).

% What the rules read, besides your facts:
%   dislikedMusic/2: the user disliked the music item
%   lastLikedMusic/2: the user's latest like
%   musicHistory/2: the user has this many music ratings, and at least one
%   musicPopularity/4: counted: 1 + likes, 0.5 + likes late in their user's history, and 0.1 + likes late in time
%   musicPredictsNext/7: fitted: 100 times the first item's weight in a ridge regression for the second coming next; then one more than the first item's raters, their affinity, their likeness and how close their eras are
%   newToMusic/1: the user has no music rating
%   ratedMusic/5: the user rated the music item, with the rating (at least 0.1), its place from the end of the history (1 is the latest) and one more than the days between it and the latest
