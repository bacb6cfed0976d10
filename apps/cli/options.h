/* The one table of commands and options. Parsing, --help and `weir options` all come from it. */
#pragma once

#include "base/str.h"

typedef enum CommandId {
    COMMAND_RUN,
    COMMAND_PROBE,
    COMMAND_DESCRIBE,
    COMMAND_PULL,
    COMMAND_LIST,
    COMMAND_RM,
    COMMAND_CONVERT,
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
    OPTION_SYSTEM,
    OPTION_RAW,
    OPTION_THINK,
    OPTION_CHAT_TEMPLATE,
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
    OPTION_STOP,
    OPTION_DEVICE,
    OPTION_THREADS,
    OPTION_FILE,
    OPTION_MAX_CONTEXT,
    OPTION_PREFILL_CHUNK,
    OPTION_REPRODUCIBLE,
    OPTION_LOSSLESS,
    OPTION_KERNELS,
    OPTION_NO_CUDA_GRAPH,
    OPTION_QUANT,
    OPTION_OUT,
    OPTION_TOKENS,
    OPTION_REQUEST,
    OPTION_WINDOW,
    OPTION_AGAINST_LOSSLESS,
    OPTION_PROMPT_TOKENS,
    OPTION_GEN_TOKENS,
    OPTION_DEPTH,
    OPTION_SEQUENCES,
    OPTION_REPEAT,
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
    uint64_t excludes;    /* a bit for each option that it cannot be given with */
} Option;

typedef struct Command {
    const char *name, *help;
    bool takes_model;
} Command;

extern const Option options[OPTION_COUNT];
extern const Command commands[COMMAND_COUNT];

enum { MAX_TEXTS = 64 };

typedef struct Setting {
    bool given;
    bool on;
    uint64_t integer; /* or a choice's index */
    double number;
    const char *text;
} Setting;

/* A parsed command line. Its texts point into argv. */
typedef struct Call {
    CommandId command; /* COMMAND_COUNT if none is named */
    const char *model;
    Setting settings[OPTION_COUNT];
    const char *stops[MAX_TEXTS];
    size_t stop_count;
} Call;

/* parse.c. Even when it fails it has seen --json, so that the failure can be reported that way. */
bool call_parse(int argc, char **argv, Call *call, Error *error);

/* help.c */
void help_print(CommandId command);
void options_print(bool json);
