% The rules that `logicrec learn` searches for lists as of now. docs/grammars.md explains every symbol.
%
% On dated data, grammar(default) stands for this file. To change it, paste it into your settings in place of that line.
% A number in rated/3, liked/3 or disliked/3 is the number of latest items that a rule reads, in whole baskets.

% From item to item, through what other people chose.
shape(like(U,I), [rated(U,J,200), lately(J,I)]).
shape(like(U,I), [rated(U,J,200), suggests(J,I)]).
shape(like(U,I), [rated(U,J,200), sameAudience(J,I)]).
shape(like(U,I), [rated(U,J,20), alongside(J,I)]).
shape(like(U,I), [rated(U,J,20), afterwards(J,I)]).

% From item to item, through attributes, titles and your own relations between items.
shape(like(U,I), [liked(U,J,50), attribute(J,A), trendingWith(A,I)]).
shape(like(U,I), [liked(U,J,50), sharesWords(J,I)]).
shape(like(U,I), [liked(U,J,50), namesake(J,I)]).
shape(like(U,I), [liked(U,J,50), related(J,I)]).
shape(like(U,I), [liked(U,J,50), related(I,J)]).

% Through like-minded users in other domains.
shape(like(U,I), [rated(U,J,20), ratersLike(J,I)]).
shape(like(U,I), [liked(U,J,50), attribute(J,A), fansLike(A,I)]).

% Who the user is, whom they know, and their present context.
shape(like(U,I), [profile(U,A), peersLike(A,I)]).
shape(like(U,I), [contactsLike(U,I)]).
shape(like(U,I), [context(U,A), likedInContext(A,I)]).

% Buying again, under option(repeats,on).
shape(like(U,I), [likedBefore(U,I)]).

% Weaker events, such as views and carts, that have not led to a like yet.
shape(like(U,I), [considered(U,I)]).
shape(like(U,I), [considered(U,J), lately(J,I)]).
shape(like(U,I), [considered(U,J), sameAudience(J,I)]).
shape(like(U,I), [considered(U,J), alongside(J,I)]).
shape(like(U,I), [considered(U,J), label(J,A), trendingWith(A,I)]).

% Vetoes from dislikes, and from negative events such as returns.
shape(\+like(U,I), [rejected(U,I)]).
shape(\+like(U,I), [disliked(U,J,50), label(J,A), trendingWith(A,I)]).

% Rules and vetoes with constants: one or two conditions on the user, and one on the item or the item itself.
mode(liked(+,c)).
mode(liked(+,-)).
mode(disliked(+,c)).
mode(disliked(+,-)).
mode(attribute(+,c)).
mode(profile(+,c)).
mode(context(+,c)).
