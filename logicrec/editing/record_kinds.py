"""The kinds of journal record that change facts. `docs/model-format.md` gives their arguments and values."""

FACT, TYPE, REPLACEMENT = "fact", "type", "replacement"
RATING, RATING_RETRACTION, EVENT = "rating", "rating_retraction", "event"
ATTRIBUTE, ATTRIBUTE_RETRACTION, ENTITY, DEFAULT_TITLE = "attribute", "attribute_retraction", "entity", "default_title"
EVENT_ID = "event_id"
"""Changes no fact. It marks the `event_id` of a request as applied."""

RATING_KINDS = (RATING, RATING_RETRACTION, EVENT)
"""Their subject is a rating predicate, and their first arguments are the ids of a user and an item."""
DESCRIPTION_KINDS = (ATTRIBUTE, ATTRIBUTE_RETRACTION, ENTITY, DEFAULT_TITLE)
"""Their subject is a domain, or empty for users, and their first argument is the id of an item or a user."""
UPDATE_KINDS = (FACT, *RATING_KINDS, *DESCRIPTION_KINDS)
