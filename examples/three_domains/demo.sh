#!/bin/sh
# The main job on the generated example. Usage: demo.sh OUTPUT_DIRECTORY, with logicrec on the PATH.
set -eu
data=$(dirname "$0")
out=${1:?name a directory for the facts and the model}

logicrec import \
    --ratings music="$data/music_ratings.csv" --items music="$data/music_items.csv" \
    --ratings movie="$data/movie_ratings.csv" --items movie="$data/movie_items.csv" \
    --ratings book="$data/book_ratings.csv" --items book="$data/book_items.csv" \
    --users "$data/users.csv" -o "$out/kb"
logicrec learn --target likeMusic/2 "$out/kb/settings.pl" -o "$out/model" > /dev/null
logicrec rules "$out/model" -n 5
logicrec recommend "$out/model" --user u17 -n 5
