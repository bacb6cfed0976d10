/* Finds added tokens in a text: the leftmost one, and the longest there. */
#pragma once

#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/vocabulary.h"

typedef struct AddedToken {
    Str text;
    int32_t id;
    uint8_t flags;
    bool is_control;
} AddedToken;

/* A zeroed AddedSet is empty. */
typedef struct AddedSet {
    AddedToken *tokens; /* sorted by text */
    size_t count, capacity;
    bool starts[256]; /* by first byte */
    Arena arena;
} AddedSet;

/* Collects the tokens that are sought in the raw text, or else those sought in the normalized text. */
bool added_set_build(AddedSet *set, const Vocabulary *vocabulary, const Pipeline *pipeline, bool normalized,
                     Error *error);
void added_set_free(AddedSet *set);

/* A pass over one text. Set the first four members and zero the rest. */
typedef struct AddedScan {
    const AddedSet *set;
    Str text;
    const Span *plain; /* ascending and not empty; control tokens may not touch them */
    size_t plain_count;
    size_t at, consumed, space_end;
} AddedScan;

/* Gives the next token and the ordinary text before it. After the last, NO_TOKEN and the rest of the text. */
int32_t added_scan_next(AddedScan *scan, Span *before);
