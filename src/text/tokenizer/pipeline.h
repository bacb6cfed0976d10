/* What happens to text before the model sees it. Normalizers rewrite it; pre-tokenizers also cut it into
 * words. Every component of either sort is expressed in the few stages below. */
#pragma once

#include "text/tokenizer/regex.h"
#include "text/tokenizer/unicode.h"

/* SentencePiece's visible space, U+2581. */
#define SPACE_MARK "▁"
#define GPT2_PATTERN "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define SPACES_PATTERN "\\s+"

enum { PIPELINE_MAX_STAGES = 32 };

typedef enum StageKind {
    STAGE_CONVERT, /* to a UnicodeForm */
    STAGE_STRIP,   /* white space from the StripSide ends */
    STAGE_PREPEND, /* `text`, by a PrependRule */
    STAGE_REPLACE, /* `pattern` with `text` */
    STAGE_FRAME,   /* `pattern` with `text` on both sides */
    STAGE_MAP,     /* by the character map in `text` */
    STAGE_SPLIT,   /* at `pattern`, by a SplitRule */
    STAGE_BYTES    /* respell in the byte-level alphabet */
} StageKind;

typedef enum StripSide { STRIP_LEFT = 1, STRIP_RIGHT = 2 } StripSide;
typedef enum PrependRule { PREPEND_ALWAYS, PREPEND_IF_MISSING, PREPEND_IF_MISSING_AT_START } PrependRule;
/* What becomes of the matches. */
typedef enum SplitRule {
    SPLIT_ISOLATED,
    SPLIT_REMOVED,
    SPLIT_WITH_PREVIOUS,
    SPLIT_WITH_NEXT,
    SPLIT_CONTIGUOUS
} SplitRule;

typedef struct Stage {
    StageKind kind;
    int rule;
    Str pattern, text;
    bool literal; /* `pattern` is plain text */
    bool invert;  /* what lies between its matches counts as the matches */
    Regex *regex;
} Stage;

/* A zeroed Pipeline leaves text as it is. */
typedef struct Pipeline {
    Stage stages[PIPELINE_MAX_STAGES];
    size_t count, normalizer_count; /* the normalizers come first */
    Str source;                     /* the JSON members that it was read from, if it was */
    Arena arena;
} Pipeline;

/* Copies the stage's strings and compiles its pattern. */
bool pipeline_add(Pipeline *pipeline, Stage stage, Error *error);
/* Reads the "normalizer" and "pre_tokenizer" members of tokenizer.json. */
bool pipeline_read(Pipeline *pipeline, const Json *root, Error *error);
/* The same for the components that a GGUF implies. */
typedef struct BertRules {
    bool clean, space_ideographs, strip_accents, lowercase;
} BertRules;

bool pipeline_add_bert_normalizer(Pipeline *pipeline, BertRules rules, Error *error);
bool pipeline_add_bert_splitter(Pipeline *pipeline, Error *error);
/* Spaces become `mark`. `prepend` is a PrependRule, or -1; with `split`, each mark starts a word. */
bool pipeline_add_metaspace(Pipeline *pipeline, Str mark, int prepend, bool split, Error *error);
void pipeline_free(Pipeline *pipeline);

bool pipeline_has(const Pipeline *pipeline, StageKind kind);
/* What it turns a space into; empty if nothing. */
Str pipeline_space_mark(const Pipeline *pipeline);

/* One thread's working memory. A zeroed PipelineScratch is ready for use. */
typedef struct PipelineScratch {
    RegexScratch *regex;
    Buffer outputs[PIPELINE_MAX_STAGES], converted;
} PipelineScratch;

void pipeline_scratch_free(PipelineScratch *scratch);

/* Replaces `text` with its normal form, which lasts until the next call, and moves the ascending `spans`
 * along with their text. A span that ends inside something rewritten grows to cover it. */
bool pipeline_normalize(const Pipeline *pipeline, PipelineScratch *scratch, Str *text, Span *spans,
                        size_t span_count, Error *error);

typedef bool WordSink(void *context, Str word, Error *error);

/* Hands over the non-empty words of normalized `text`. `at_start` says that nothing came before it. */
bool pipeline_split(const Pipeline *pipeline, PipelineScratch *scratch, Str text, bool at_start,
                    WordSink *sink, void *context, Error *error);
