/* --chat-template: a file, or the template of a repository. */
#include <stdlib.h>

#include "base/file.h"
#include "base/json.h"
#include "cli/cli.h"

/* Older repositories keep it in a settings file, alone or in a list by name. */
static bool take_from_settings(const char *path, Buffer *text, Error *error) {
    Arena arena = {0};
    const Json *settings = json_parse(&arena, buffer_str(text), error),
               *found = json_get(settings, "chat_template");
    Str source = json_str(found);
    for (size_t i = 0; i < json_length(found); i++)
        if (str_is(json_str(json_get(json_at(found, i), "name")), "default"))
            source = json_str(json_get(json_at(found, i), "template"));
    buffer_truncate(text, 0);
    buffer_add(text, source);
    bool ok = settings && (source.data || fail(error, ERROR_NOT_FOUND, "it has no chat template"));
    arena_free(&arena);
    return ok ? !text->failed || fail_memory(error) : fail_context(error, "%s", path);
}

/* "owner/repo", unless that is also a path or is named like a template. */
static bool names_repository(const char *name) {
    const char *slash = strchr(name, '/');
    return slash && slash != name && name[0] != '.' && !strchr(slash + 1, '/') &&
           !str_ends(str_from(name), STR(".jinja")) && path_kind(name) == PATH_MISSING;
}

int read_chat_template(const Call *call, Buffer *text) {
    Error error;
    const char *name = call->settings[OPTION_CHAT_TEMPLATE].text;
    if (!name) return EXIT_SUCCESS;
    if (!names_repository(name)) return read_text(name, text, &error) ? EXIT_SUCCESS : report_error(&error);

    const weir_store_options *store = store_from_environment();
    char *path;
    weir_status status = weir_store_fetch(store, name, "chat_template.jinja", &path);
    bool in_settings = status == WEIR_NOT_FOUND;
    if (in_settings) status = weir_store_fetch(store, name, "tokenizer_config.json", &path);
    if (status != WEIR_OK) return report_library_error();
    bool ok = read_text(path, text, &error) && (!in_settings || take_from_settings(name, text, &error));
    weir_free(path);
    return ok ? EXIT_SUCCESS : report_error(&error);
}
