"""Fast evaluation of rules over certain facts, for which `-log(1 - P)` is a weighted sum over paths from user to item.

The terms of this package, for the body `userAge(U,young), liked(U,J,Days), artist(J,A), artist(I,A)`:

- hazard: `-log(1 - p)` for the probability `p` of a grounding. The hazards of independent groundings add.
- chain: a connected group of body literals. Its entry is the literal about the user, such as `liked(U,J,Days)`.
- main chain: the chain that ends at the item, here the last three literals.
- gate: any other chain, so a condition on the user alone, here `userAge(U,young)`.
- measure: a numeric argument that weights or bounds a path, such as `Days`.
- hop: user-independent literals of a chain, such as `artist(J,A)`, joined once for all users into a hop table.
- edge: one row of a hop table. A run is the edges of one table that have the same source value.
- slot: the column of an item in a queries-by-items array of requested items, or a cell of the hash table of runs.
"""
