% The rules that `logicrec learn` searches as of each user's last event, and on data without dates. docs/grammars.md explains every symbol.
%
% To change it, paste this file into your settings in place of grammar(default).
% Each symbol stands for all the predicates of your data that fit: `liked` is likedMusic, likedMovie, and so on.
% A number in rated/3, liked/3 or disliked/3 is the longest window of the history that a rule may read.

% Popularity: overall, at the time of the user's latest rating, and when they rated in other domains.
shape(like(U,I), [item(I)]).
shape(like(U,I), [lastRatedIn(U,Period), popularIn(Period,I)]).
shape(like(U,I), [lastRatedIn(U,Period), popularSince(Period,I)]).
shape(like(U,I), [ratedIn(U,Period), popularIn(Period,I)]).

% From item to item, through what other people rated.
shape(like(U,I), [rated(U,J,20), next(J,I)]).
shape(like(U,I), [rated(U,J,20), before(J,I)]).
shape(like(U,I), [rated(U,J,50), together(J,I)]).
shape(like(U,I), [rated(U,J,20), twoSteps(J,I)]).
shape(like(U,I), [rated(U,J,100), predicts(J,I)]).
shape(like(U,I), [rated(U,J,20), predictsNext(J,I)]).

% From item to item, through attributes, titles and your own relations between items.
shape(like(U,I), [liked(U,J,50), label(J,A), has(A,I)]).
shape(like(U,I), [liked(U,J,20), similar(J,I)]).
shape(like(U,I), [liked(U,J,20), similarTitle(J,I)]).
shape(like(U,I), [liked(U,J,20), resembles(J,I)]).
shape(like(U,I), [rated(U,J,20), stepThenSimilar(J,I)]).
shape(like(U,I), [rated(U,J,20), similarThenStep(J,I)]).
shape(like(U,I), [liked(U,J,50), namesake(J,I)]).
shape(like(U,I), [liked(U,J,50), related(J,I)]).
shape(like(U,I), [liked(U,J,50), related(I,J)]).

% Through like-minded users, in the same domain and in others.
shape(like(U,I), [liked(U,J,10), label(J,A), fansAlsoLike(A,I)]).
shape(like(U,I), [liked(U,J,3), tag(J,A), fansAlsoLike(A,I)]).
shape(like(U,I), [rated(U,J,20), ratersLike(J,I)]).
shape(like(U,I), [liked(U,J,20), attribute(J,A), fansLike(A,I)]).

% Who the user is, whom they know, and their present context.
shape(like(U,I), [profile(U,A), peersLike(A,I)]).
shape(like(U,I), [contactsLike(U,I)]).
shape(like(U,I), [context(U,A), likedInContext(A,I)]).

% Buying again, under option(repeats,on).
shape(like(U,I), [liked(U,I,100)]).

% Vetoes from dislikes.
shape(\+like(U,I), [disliked(U,J,50), label(J,A), has(A,I)]).
shape(\+like(U,I), [disliked(U,J,20), similar(J,I)]).

% Rules and vetoes with constants: one or two conditions on the user, and one on the item or the item itself.
mode(liked(+,c)).
mode(liked(+,-)).
mode(lastLiked(+,c)).
mode(disliked(+,c)).
mode(disliked(+,-)).
mode(attribute(+,c)).
mode(profile(+,c)).
mode(context(+,c)).
