/* The command line, checked against the table. */
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "base/json.h"
#include "base/size.h"
#include "cli/options.h"

/* Edit distance, for suggesting what a typo meant. */
static size_t distance(Str typed, Str name) {
    size_t row[64];
    if (name.size >= COUNT_OF(row)) return SIZE_MAX;
    for (size_t j = 0; j <= name.size; j++) row[j] = j;
    for (size_t i = 0; i < typed.size; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < name.size; j++) {
            size_t changed = diagonal + (typed.data[i] != name.data[j]);
            diagonal = row[j + 1];
            row[j + 1] = MIN(changed, MIN(row[j], diagonal) + 1);
        }
    }
    return row[name.size];
}

bool command_find(const char *name, CommandId *command, Error *error) {
    error_set(error, ERROR_INVALID_ARGUMENT, "there is no command called \"%s\"", name);
    error_set_remedy(error, "Run weir --help for the list, or weir run %.100s if that is a model.", name);
    size_t least = 3;
    for (int i = 0; i < COMMAND_COUNT; i++) {
        size_t edits = distance(str_from(name), str_from(commands[i].name));
        if (edits == 0) *command = (CommandId)i;
        if (edits < least) error_set_remedy(error, "Did you mean weir %s?", commands[i].name);
        least = MIN(least, edits);
    }
    return least == 0;
}

const Option *option_find(Str typed, CommandId command, bool *negated, Error *error) {
    Str name = str_slice(typed, str_starts(typed, STR("--")) ? 2 : 1, typed.size);
    const Option *nearest = NULL;
    size_t least = 3;
    for (const Option *option = options; option < options + OPTION_COUNT; option++) {
        *negated = option->type == TYPE_SWITCH && str_starts(name, STR("no-")) &&
                   str_is(str_slice(name, 3, name.size), option->name);
        bool named = *negated || str_is(name, option->name) || (option->alias && str_is(name, option->alias));
        if (named && name.size + 2 == typed.size) {
            if (option_applies(option, command)) return option;
            error_set(error, ERROR_INVALID_ARGUMENT, "%.*s does not apply to weir %s", STR_ARG(typed),
                      commands[command].name);
            error_set_remedy(error, "Leave it out. It belongs to weir %s.",
                             commands[__builtin_ctz(option->commands)].name);
            return NULL;
        }
        size_t edits = distance(name, str_from(option->name));
        if (option_applies(option, command) && edits < least && edits < name.size) {
            nearest = option;
            least = edits;
        }
    }
    error_set(error, ERROR_INVALID_ARGUMENT, "unknown option %.*s", STR_ARG(typed));
    if (nearest)
        error_set_remedy(error, "Did you mean --%s?", nearest->name);
    else if (command == COMMAND_COUNT)
        error_set_remedy(error, "Run weir options for the list.");
    else
        error_set_remedy(error, "Run weir %s --help for the list.", commands[command].name);
    return NULL;
}

/* The place of `word` in a list between bars, or -1. */
static int choice_index(const char *choices, const char *word) {
    for (int index = 0;; index++) {
        size_t size = strcspn(choices, "|");
        if (str_is((Str){choices, size}, word)) return index;
        if (!choices[size]) return -1;
        choices += size + 1;
    }
}

static const char switch_words[] = "off|on|false|true";

bool option_excludes(const Option *option, const Option *other) {
    return option->excludes && choice_index(option->excludes, other->name) >= 0;
}

/* "4G", "1.5GiB" and "4gb" all count in powers of 1024. */
static bool parse_size(const Option *option, const char *text, Setting *setting, Error *error) {
    static const char units[] = "KMGT";
    size_t digits = strspn(text, "0123456789.");
    const char *rest = text + digits, *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    bool ok = parse_double((Str){text, digits}, &setting->number);
    if (unit) setting->number = ldexp(setting->number, 10 * (int)(unit - units + 1));
    rest += unit != NULL;
    ok = ok && (!*rest || !strcasecmp(rest, "B") || (unit && !strcasecmp(rest, "iB"))) &&
         setting->number >= option->low && setting->number <= option->high;
    setting->integer = ok ? (uint64_t)setting->number : 0;
    return ok || fail(error, ERROR_INVALID_ARGUMENT,
                      "--%s takes a size such as 4G, 512M or 1000000, not \"%s\"", option->name, text);
}

static bool parse_value(const Option *option, const char *text, Setting *setting, Error *error) {
    setting->text = text;
    if (option->type == TYPE_CHOICE || option->type == TYPE_SWITCH || option->type == TYPE_FLAG) {
        int index = choice_index(option->type == TYPE_CHOICE ? option->value : switch_words, text);
        setting->integer = (uint64_t)index;
        setting->on = index % 2;
        return index >= 0 || fail(error, ERROR_INVALID_ARGUMENT, "--%s takes %s, not \"%s\"", option->name,
                                  option->type == TYPE_CHOICE ? option->value : "on or off", text);
    }
    if (option->type == TYPE_SIZE) return parse_size(option, text, setting, error);
    if (option->type != TYPE_INTEGER && option->type != TYPE_NUMBER) return true;
    bool ok = parse_double(str_from(text), &setting->number) && setting->number >= option->low &&
              setting->number <= option->high;
    if (option->type == TYPE_INTEGER) {
        errno = 0;
        setting->integer = strtoull(text, NULL, 10);
        ok = ok && errno == 0 && strspn(text, "0123456789") == strlen(text);
    }
    return ok ||
           fail(error, ERROR_INVALID_ARGUMENT, "--%s takes a %snumber from %.10g to %.10g, not \"%s\"",
                option->name, option->type == TYPE_INTEGER ? "whole " : "", option->low, option->high, text);
}

bool option_parse(const Option *option, const char *text, size_t most, Setting *setting, Arena *arena,
                  Error *error) {
    if (option->type == TYPE_TEXTS) {
        if (!text[0]) return fail(error, ERROR_INVALID_ARGUMENT, "--%s cannot be empty", option->name);
        if (!setting->texts && !(setting->texts = ARENA_NEW(arena, const char *, most)))
            return fail_memory(error);
        setting->texts[setting->count++] = text;
    }
    return parse_value(option, text, setting, error);
}

/* Reads the option at argv[*at], and moves past its value if that is the next word. */
static bool parse_option(int argc, char **argv, int *at, Call *call, Error *error) {
    const char *word = argv[*at], *equals = strchr(word, '='), *value = equals ? equals + 1 : NULL;
    const char *next = *at + 1 < argc ? argv[*at + 1] : NULL;
    bool negated;
    const Option *option = option_find((Str){word, strcspn(word, "=")}, call->command, &negated, error);
    if (!option) return false;
    Setting *setting = &call->settings[option - options];
    setting->given = true;
    setting->source = SOURCE_ARGUMENTS;
    setting->on = !negated;

    bool bare = option->type == TYPE_FLAG || negated;
    if (bare)
        return !value ||
               fail(error, ERROR_INVALID_ARGUMENT, "%.*s takes no value", (int)(equals - word), word);
    if (!value && option->type == TYPE_SWITCH && (!next || choice_index(switch_words, next) < 0)) return true;
    if (!value && !next)
        return fail(error, ERROR_INVALID_ARGUMENT, "--%s needs a value: %s", option->name, option->value);
    if (!value) value = argv[++*at];
    return option_parse(option, value, argc, setting, &call->arena, error);
}

static bool complete(Call *call, Error *error) {
    const Command *command = &commands[call->command];
    if (command->models == MODELS_ONE && !call->model) {
        error_set(error, ERROR_INVALID_ARGUMENT, "weir %s needs a model", command->name);
        return fail_remedy(error,
                           "Name a GGUF file, a checkpoint folder, or a repository as owner/repo[:QUANT].");
    }
    for (int i = 0; i < OPTION_COUNT; i++) {
        const Option *option = &options[i];
        Setting *setting = &call->settings[i];
        for (int other = 0; setting->given && other < OPTION_COUNT; other++) {
            if (!call->settings[other].given || !option_excludes(option, &options[other])) continue;
            error_set(error, ERROR_INVALID_ARGUMENT, "--%s cannot apply together with --%s",
                      options[other].name, option->name);
            return fail_remedy(error, "Leave one of them out.");
        }
        if (setting->given) continue;
        if (option->required_by >> call->command & 1)
            return fail(error, ERROR_INVALID_ARGUMENT, "weir %s needs --%s %s", command->name, option->name,
                        option->value);
        if (option->usual && option->usual[0] != '(' && !parse_value(option, option->usual, setting, error))
            return false;
    }
    return true;
}

static bool parse_words(int argc, char **argv, Call *call, Error *error) {
    bool *help = &call->settings[OPTION_HELP].on;
    int at = 1;
    if (argc < 2) {
        error_set(error, ERROR_INVALID_ARGUMENT, "no command is given");
        return fail_remedy(error, "Try weir run MODEL, or weir --help for the rest.");
    }
    if (choice_index("help|--help|-h", argv[at]) >= 0) {
        *help = true;
        if (++at == argc) return true;
    }
    if (!command_find(argv[at], &call->command, error)) return false;
    for (bool options_ended = false; ++at < argc;) {
        const char *word = argv[at];
        if (options_ended || word[0] != '-' || !word[1]) {
            if (commands[call->command].models < (call->model ? MODELS_ANY : MODELS_ONE)) {
                error_set(error, ERROR_INVALID_ARGUMENT, "unexpected argument \"%s\"", word);
                if (call->command == COMMAND_RUN)
                    error_set_remedy(error, "A prompt goes after --prompt, in quotes.");
                return false;
            }
            call->models[call->model_count++] = word;
            call->model = call->models[0];
        } else if (strcmp(word, "--") == 0) {
            options_ended = true;
        } else if (strcmp(word, "-h") == 0) {
            *help = true;
        } else if (!parse_option(argc, argv, &at, call, error)) {
            return false;
        }
    }
    return *help || (config_apply(call, error) && complete(call, error));
}

bool call_parse(int argc, char **argv, Call *call, Error *error) {
    *call = (Call){.command = COMMAND_COUNT};
    call->models = ARENA_NEW(&call->arena, const char *, argc);
    if (call->models ? parse_words(argc, argv, call, error) : fail_memory(error)) return true;
    for (int i = 1; i < argc; i++) call->settings[OPTION_JSON].on |= strcmp(argv[i], "--json") == 0;
    return false;
}

void call_free(Call *call) {
    arena_free(&call->arena);
}
