/* The pipelines that a GGUF names instead of describing. */
#pragma once

#include "text/tokenizer/pipeline.h"

enum { PRESET_MAX_PATTERNS = 6 };

/* A byte-level pipeline. Each pattern in turn cuts its matches out as words. */
typedef struct Preset {
    const char *names; /* values of tokenizer.ggml.pre, each followed by a space; exports use the first */
    const char *patterns[PRESET_MAX_PATTERNS];
    bool nfc, ignore_merges;
    bool add_bos; /* unless the file says otherwise */
} Preset;

/* NULL if the name is unknown. */
const Preset *preset_find(Str name);
/* The preset that cuts words as `pipeline` does, or NULL. Of several, the one that agrees most in the rest.
 */
const Preset *preset_closest(const Pipeline *pipeline, bool ignore_merges);
Str preset_name(const Preset *preset);

/* Both fill an empty pipeline. */
bool preset_build(const Preset *preset, Pipeline *pipeline, Error *error);
bool preset_build_sentencepiece(bool add_space_prefix, Pipeline *pipeline, Error *error);
