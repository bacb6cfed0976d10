/* What the name of a GGUF file says about it. */
#pragma once

#include "base/str.h"

enum { RANK_NONE = 1000 };

typedef struct GgufName {
    Str stem;             /* the path without its part numbers and extension */
    uint32_t part, parts; /* "-00002-of-00003"; both are 0 for a file that is not split */
    Str label;            /* "UD-Q4_K_M", or empty */
    Str quant;            /* the label's last word, "Q4_K_M" */
} GgufName;

/* False unless `path` ends in .gguf. The parts point into it. */
bool gguf_name_parse(const char *path, GgufName *name);

/* Whether this is a vision projector, a drafting head or an importance matrix. */
bool gguf_name_is_companion(const GgufName *name, Str repo);

/* How well the file answers a user's QUANT: 0 is best, and RANK_NONE not at all. */
unsigned gguf_name_match(const GgufName *name, Str quant);

/* The same for a user who gave none. */
unsigned gguf_name_preference(const GgufName *name);
/* Where a safetensors folder comes in that order. */
unsigned safetensors_preference(void);
