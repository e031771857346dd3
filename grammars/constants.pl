% Short rules that name items and attribute values, and read no counted links. They rank worse than
% grammar(default), and are easier to read as a whole. docs/grammars.md explains every symbol.

shape(like(U,I), [item(I)]).
shape(like(U,I), [liked(U,J,50), label(J,A), has(A,I)]).

mode(liked(+,c)).
mode(liked(+,-)).
mode(lastLiked(+,c)).
mode(disliked(+,c)).
mode(disliked(+,-)).
mode(attribute(+,c)).
mode(profile(+,c)).
mode(context(+,c)).
