/* The one table of commands and options. Parsing, the config file, --help, `weir options`, the manual page,
 * the shells' completions and the page's settings all come from it. */
#pragma once

#include "base/memory.h"
#include "base/str.h"

typedef enum CommandId {
    COMMAND_RUN,
    COMMAND_SERVE,
    COMMAND_PLAN,
    COMMAND_PROBE,
    COMMAND_DESCRIBE,
    COMMAND_PULL,
    COMMAND_LIST,
    COMMAND_RM,
    COMMAND_CONVERT,
    COMMAND_EMBED,
    COMMAND_TOKENIZE,
    COMMAND_LOGITS,
    COMMAND_PERPLEXITY,
    COMMAND_BENCH,
    COMMAND_OPTIONS,
    COMMAND_COUNT
} CommandId;

typedef enum OptionId {
    OPTION_PROMPT,
    OPTION_INPUT,
    OPTION_IMAGE,
    OPTION_VIDEO,
    OPTION_AUDIO,
    OPTION_PDF,
    OPTION_SYSTEM,
    OPTION_RAW,
    OPTION_CHAT_TEMPLATE,
    OPTION_THINK,
    OPTION_DEFAULT_THINKING_BUDGET,
    OPTION_PRESERVE_THINKING,
    OPTION_REASONING_LOOP,
    OPTION_TOOLS,
    OPTION_TOOL_CHOICE,
    OPTION_TOLERANT_TOOL_CALLS,
    OPTION_JSON_SCHEMA,
    OPTION_REGEX,
    OPTION_MAX_TOKENS,
    OPTION_IGNORE_EOS,
    OPTION_TEMPERATURE,
    OPTION_TOP_K,
    OPTION_TOP_P,
    OPTION_MIN_P,
    OPTION_REPEAT_PENALTY,
    OPTION_PRESENCE_PENALTY,
    OPTION_FREQUENCY_PENALTY,
    OPTION_SEED,
    OPTION_DIFFUSION_STEPS,
    OPTION_DIFFUSION_SIGHT,
    OPTION_STOP,
    OPTION_DEVICE,
    OPTION_THREADS,
    OPTION_FILE,
    OPTION_RAM,
    OPTION_VRAM,
    OPTION_RAM_HEADROOM_MIB,
    OPTION_VRAM_HEADROOM_MIB,
    OPTION_EXPERT_RAM_MIB,
    OPTION_EXPERT_PIN_MIB,
    OPTION_CPU_MOE,
    OPTION_N_CPU_MOE,
    OPTION_IO,
    OPTION_EXPERT_STATE,
    OPTION_NGRAM_VOLUME,
    OPTION_NGRAM_RESIDENCY,
    OPTION_GPUS,
    OPTION_LAYER_SPLIT,
    OPTION_TP,
    OPTION_RANK_TIMEOUT,
    OPTION_MAX_CONTEXT,
    OPTION_KV_DTYPE,
    OPTION_ROPE_YARN_FACTOR,
    OPTION_PREFILL_CHUNK,
    OPTION_REPRODUCIBLE,
    OPTION_LOSSLESS,
    OPTION_KERNELS,
    OPTION_NO_CUDA_GRAPH,
    OPTION_VISION,
    OPTION_MMPROJ,
    OPTION_IMAGE_MAX_TOKENS,
    OPTION_MEDIA_LIVE_MIB,
    OPTION_KV_CAPACITY,
    OPTION_HOST_CONTEXT_MIB,
    OPTION_PREFIX_CACHE_FILE,
    OPTION_SPEC,
    OPTION_DRAFT_MODEL,
    OPTION_LM_HEAD_DRAFT,
    OPTION_DRAFT_TOKENS,
    OPTION_NGRAM_DRAFT_TOKENS,
    OPTION_NGRAM_MIN_MATCH,
    OPTION_HOST,
    OPTION_PORT,
    OPTION_EMBEDDINGS,
    OPTION_API_KEY,
    OPTION_ALLOW_HOST,
    OPTION_ALLOW_ORIGIN,
    OPTION_MAX_CONCURRENCY,
    OPTION_MAX_PENDING_REQUESTS,
    OPTION_DEFAULT_MAX_TOKENS,
    OPTION_QUANT,
    OPTION_OUT,
    OPTION_TOKENS,
    OPTION_REQUEST,
    OPTION_DIMENSIONS,
    OPTION_TRUNCATE,
    OPTION_WINDOW,
    OPTION_AGAINST_LOSSLESS,
    OPTION_PROMPT_TOKENS,
    OPTION_GEN_TOKENS,
    OPTION_DEPTH,
    OPTION_SEQUENCES,
    OPTION_REPEAT,
    OPTION_PROFILE,
    OPTION_CONFIG,
    OPTION_JSON,
    OPTION_QUIET,
    OPTION_VERBOSE,
    OPTION_HELP,
    OPTION_COUNT
} OptionId;

typedef enum OptionType {
    TYPE_FLAG,
    TYPE_SWITCH, /* a flag that can also be turned off: --think, --think off, --no-think */
    TYPE_INTEGER,
    TYPE_SIZE, /* bytes, or with K, M, G or T after it */
    TYPE_NUMBER,
    TYPE_CHOICE,
    TYPE_TEXT,
    TYPE_TEXTS /* may be given several times */
} OptionType;

typedef struct Option {
    const char *name;
    OptionType type;
    const char *value; /* its placeholder in help; for a choice, the choices between bars */
    const char *group;
    unsigned commands; /* a bit for each command that takes it */
    const char *help;
    const char *usual; /* the default: a value, which parsing applies, or a description in parentheses */
    double low, high;
    const char *alias;    /* the name that other engines use */
    unsigned required_by; /* commands again */
    const char *excludes; /* the options that it cannot be given with, between bars */
} Option;

typedef struct Command {
    const char *name, *help;
    enum { MODELS_NONE, MODELS_ONE, MODELS_ANY } models;
} Command;

extern const Option options[OPTION_COUNT];
extern const Command commands[COMMAND_COUNT];

/* With COMMAND_COUNT, any command will do. */
static inline bool option_applies(const Option *option, CommandId command) {
    return command == COMMAND_COUNT || option->commands >> command & 1;
}

static inline bool option_has_range(const Option *option) {
    return option->type == TYPE_INTEGER || option->type == TYPE_NUMBER;
}

/* Without its parentheses. */
static inline Str option_default(const Option *option) {
    Str usual = str_from(option->usual);
    return str_starts(usual, STR("(")) ? str_slice(usual, 1, usual.size - 1) : usual;
}

/* Where a setting came from. Each overrides those before it. */
typedef enum Source { SOURCE_NONE, SOURCE_FILE, SOURCE_SECTION, SOURCE_ARGUMENTS } Source;

typedef struct Setting {
    bool given;
    Source source;
    bool on;
    uint64_t integer; /* or a choice's index */
    double number;
    const char *text;
    const char **texts; /* each time that it was given, for TYPE_TEXTS */
    size_t count;
} Setting;

/* A parsed command line. Its texts point into argv or its arena. */
typedef struct Call {
    CommandId command; /* COMMAND_COUNT if none is named */
    const char *model; /* the first of `models` */
    const char **models;
    size_t model_count;
    Setting settings[OPTION_COUNT];
    Arena arena;
} Call;

/* parse.c. Even when it fails it has seen --json, so that the failure can be reported that way. */
bool call_parse(int argc, char **argv, Call *call, Error *error);
void call_free(Call *call);
bool option_excludes(const Option *option, const Option *other);
bool command_find(const char *name, CommandId *command, Error *error);
/* `typed` has its dashes. `negated` is for a switch's --no- form. */
const Option *option_find(Str typed, CommandId command, bool *negated, Error *error);
/* A flag's text is a switch's. An option that may be repeated is so at most `most` times. */
bool option_parse(const Option *option, const char *text, size_t most, Setting *setting, Arena *arena,
                  Error *error);

/* config.c: fills in what the command line leaves open from the config file, if there is one. */
bool config_apply(Call *call, Error *error);

/* help.c */
void help_print(CommandId command);
void options_print(bool json);
/* The table as JSON, with the values of `call` unless it is NULL. */
void options_report(Buffer *out, const Call *call);
