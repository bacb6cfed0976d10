/* The config file: lines of "option = value", first for every command and then under [command] headings. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "cli/cli.h"

typedef struct Reader {
    Call *call;
    CommandId section; /* COMMAND_COUNT before the first */
    size_t most;       /* no fewer than the file has settings */
    const char **models;
    size_t model_count;
} Reader;

static bool is_in(Str folder, const char *rest, char path[PATH_MAX]) {
    return str_starts(folder, STR("/")) &&
           snprintf(path, PATH_MAX, "%.*s%s/weir/weir.conf", (int)folder.size, folder.data, rest) <
               PATH_MAX &&
           path_kind(path) != PATH_MISSING;
}

/* In the order of the XDG base directories, for which a relative path is none. */
static bool find_file(char path[PATH_MAX]) {
    Str own = str_from(getenv("XDG_CONFIG_HOME"));
    if (str_starts(own, STR("/")) ? is_in(own, "", path) : is_in(str_from(getenv("HOME")), "/.config", path))
        return true;
    const char *shared = getenv("XDG_CONFIG_DIRS");
    for (const char *at = shared && shared[0] ? shared : "/etc/xdg"; *at; at += strspn(at, ":")) {
        Str folder = {at, strcspn(at, ":")};
        if (is_in(folder, "", path)) return true;
        at += folder.size;
    }
    return false;
}

/* A # after white space starts a comment, unless it is within double quotes. */
static Str without_comment(Str line) {
    bool quoted = false;
    for (size_t i = 0; i < line.size; i++) {
        char c = line.data[i], before = i ? line.data[i - 1] : ' ';
        if (c == '#' && !quoted && (before == ' ' || before == '\t')) return str_slice(line, 0, i);
        if (c == '"') quoted = !quoted;
        if (c == '\\' && quoted) i++;
    }
    return line;
}

/* Undoes quotes, and expands ~/ as a shell would have. */
static const char *read_value(Arena *arena, Str text, Error *error) {
    Buffer value = {0};
    const char *home = getenv("HOME");
    if (str_starts(text, STR("\""))) {
        Str inner = json_str(json_parse(arena, text, error));
        if (inner.data) return inner.data;
        error_set(error, ERROR_INVALID_ARGUMENT, "a value in quotes must be one JSON string");
        error_set_remedy(error, "Close the quotes, and write \\\" and \\\\ inside them.");
        return NULL;
    }
    if (text.size > 1 && text.data[0] == '\'' && str_ends(text, STR("'"))) {
        error_set(error, ERROR_INVALID_ARGUMENT, "the value is in single quotes");
        error_set_remedy(error, "Use double quotes, or none.");
        return NULL;
    }
    bool from_home = home && str_starts(text, STR("~/"));
    if (from_home) buffer_add(&value, str_from(home));
    buffer_add(&value, str_slice(text, from_home, text.size));
    const char *kept = value.failed ? NULL : arena_copy(arena, buffer_str(&value).data, value.size);
    buffer_free(&value);
    if (!kept) (void)fail_memory(error);
    return kept;
}

static bool read_heading(Reader *r, Str line, Error *error) {
    if (!str_ends(line, STR("]"))) return fail(error, ERROR_INVALID_ARGUMENT, "the heading lacks its ]");
    char name[64];
    snprintf(name, sizeof name, "%.*s", STR_ARG(str_trim(str_slice(line, 1, line.size - 1))));
    return command_find(name, &r->section, error) ||
           fail_remedy(error, "A heading names a command, such as [run] or [serve].");
}

static bool add_model(Reader *r, const char *value, Error *error) {
    if (r->section != COMMAND_RUN && r->section != COMMAND_SERVE)
        return fail(error, ERROR_INVALID_ARGUMENT, "a model belongs under [run] or [serve]");
    if (r->section != r->call->command) return true;
    if (r->section == COMMAND_RUN) r->model_count = 0;
    r->models[r->model_count++] = value;
    return true;
}

/* A line is checked even if it does not apply, so that a mistake shows at once. */
static bool set_option(Reader *r, Str name, const char *value, Error *error) {
    Call *call = r->call;
    char typed[64];
    bool negated;
    snprintf(typed, sizeof typed, "%s%.*s", str_starts(name, STR("--")) ? "" : "--", STR_ARG(name));
    const Option *option = option_find(str_from(typed), r->section, &negated, error);
    if (!option) return false;
    if (option == &options[OPTION_CONFIG] || option == &options[OPTION_HELP])
        return fail(error, ERROR_INVALID_ARGUMENT, "%s belongs on the command line", typed);

    Source source = r->section == COMMAND_COUNT ? SOURCE_FILE : SOURCE_SECTION;
    Setting unused = {0}, *setting = &call->settings[option - options];
    bool applies =
        source == SOURCE_FILE ? option_applies(option, call->command) : r->section == call->command;
    if (!applies || setting->source > source) setting = &unused;
    if (setting->source < source) *setting = (Setting){.source = source};
    if (!option_parse(option, value, setting == &unused ? 1 : r->most, setting, &call->arena, error))
        return false;
    setting->on ^= negated;
    setting->given = option->type != TYPE_FLAG || setting->on;
    return true;
}

/* Text that was copied from a web page often has one. */
static bool has_odd_space(Str text) {
    return str_starts(text, STR("\xC2\xA0")) || str_ends(text, STR("\xC2\xA0"));
}

static bool read_line(Reader *r, Str line, Error *error) {
    if (memchr(line.data, 0, line.size)) {
        error_set(error, ERROR_INVALID_ARGUMENT, "there is a NUL byte, as in UTF-16");
        return fail_remedy(error, "Save it as UTF-8 text.");
    }
    line = str_trim(without_comment(line));
    if (!line.size) return true;
    if (line.data[0] == '[') return read_heading(r, line, error);
    size_t equals = str_find(line, STR("="), 0);
    if (equals == STR_NOT_FOUND) {
        error_set(error, ERROR_INVALID_ARGUMENT, "the line has no =");
        return fail_remedy(error, "Write option = value, such as threads = 4 or quiet = on.");
    }
    Str name = str_trim(str_slice(line, 0, equals)), text = str_trim(str_slice(line, equals + 1, line.size));
    if (has_odd_space(name) || has_odd_space(text)) {
        error_set(error, ERROR_INVALID_ARGUMENT, "there is a no-break space (U+00A0)");
        return fail_remedy(error, "Type an ordinary space in its place.");
    }
    const char *value = read_value(&r->call->arena, text, error);
    return value && (str_is(name, "model") ? add_model(r, value, error) : set_option(r, name, value, error));
}

static bool read_lines(Reader *r, Str text, const char *path, Error *error) {
    for (size_t i = 0; i < text.size; i++) r->most += text.data[i] == '=';
    if (!(r->models = ARENA_NEW(&r->call->arena, const char *, r->most + 1))) return fail_memory(error);
    for (size_t at = 0, number = 1; at < text.size; number++) {
        size_t end = at;
        while (end < text.size && text.data[end] != '\n' && text.data[end] != '\r') end++;
        if (!read_line(r, str_slice(text, at, end), error))
            return fail_context(error, "%s, line %zu", path, number);
        at = end + 1 + str_starts(str_slice(text, end, text.size), STR("\r\n"));
    }
    return true;
}

/* Of two options that exclude each other, the one from the weaker source gives way. */
static void drop_overruled(Setting *settings) {
    for (int i = 0; i < OPTION_COUNT; i++)
        for (int j = 0; j < OPTION_COUNT; j++)
            if (settings[j].given && settings[j].source > settings[i].source &&
                (option_excludes(&options[i], &options[j]) || option_excludes(&options[j], &options[i])))
                settings[i] = (Setting){0};
}

bool config_apply(Call *call, Error *error) {
    char found[PATH_MAX];
    const char *path = call->settings[OPTION_CONFIG].text;
    if (!path && !find_file(found)) return true;
    if (!path) path = found;
    Buffer text = {0};
    Reader reader = {call, COMMAND_COUNT};
    bool ok = read_text(path, &text, error) && read_lines(&reader, buffer_str(&text), path, error);
    buffer_free(&text);
    drop_overruled(call->settings);
    if (!call->model && reader.model_count) {
        call->models = reader.models;
        call->model_count = reader.model_count;
        call->model = reader.models[0];
    }
    return ok;
}
