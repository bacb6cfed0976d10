#include "hub/name.h"

#include "hub/hub.h"

static char lower(char c) {
    return c >= 'A' && c <= 'Z' ? (char)(c - 'A' + 'a') : c;
}

bool name_equal(Str a, Str b) {
    if (a.size != b.size) return false;
    for (size_t i = 0; i < a.size; i++)
        if (lower(a.data[i]) != lower(b.data[i])) return false;
    return true;
}

static bool is_made_of(Str text, const char *alphabet) {
    for (size_t i = 0; i < text.size; i++)
        if (!text.data[i] || !strchr(alphabet, text.data[i])) return false;
    return true;
}

/* The Hub's own rule. Without "--", a cache folder's name splits in one way only. */
static bool is_part(Str part) {
    return part.size > 0 && part.size <= NAME_MAX_PART &&
           is_made_of(part, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.") &&
           !strchr("-.", part.data[0]) && !strchr("-.", part.data[part.size - 1]) &&
           str_find(part, STR("--"), 0) == STR_NOT_FOUND && str_find(part, STR(".."), 0) == STR_NOT_FOUND;
}

static bool drop_prefix(Str *text, Str prefix) {
    if (!str_starts(*text, prefix)) return false;
    *text = str_slice(*text, prefix.size, text->size);
    return true;
}

static bool split_repo(Str text, Str separator, ModelName *name) {
    size_t at = str_find(text, separator, 0);
    if (at == STR_NOT_FOUND) return false;
    name->owner = str_slice(text, 0, at);
    name->repo = str_slice(text, at + separator.size, text.size);
    return is_part(name->owner) && is_part(name->repo);
}

bool name_parse(const char *text, ModelName *name) {
    Str rest = str_from(text);
    *name = (ModelName){0};
    if (!text) return false;
    bool scheme = drop_prefix(&rest, STR("https://"));
    bool host = drop_prefix(&rest, STR("hf.co/")) || drop_prefix(&rest, STR("huggingface.co/"));
    if (scheme && !host) return false;
    if (host && str_ends(rest, STR("/"))) rest.size--;
    size_t colon = str_find(rest, STR(":"), 0);
    if (colon != STR_NOT_FOUND) {
        name->quant = str_slice(rest, colon + 1, rest.size);
        rest.size = colon;
        if (!is_part(name->quant)) return false;
    }
    return split_repo(rest, STR("/"), name);
}

bool name_require(const char *text, ModelName *name, Error *error) {
    if (name_parse(text, name)) return true;
    error_set(error, ERROR_INVALID_ARGUMENT, "\"%.*s\" is not the name of a model", STR_ARG(str_from(text)));
    return fail_remedy(error, "write it as owner/repo or owner/repo:QUANT");
}

bool name_parse_folder(const char *folder, ModelName *name) {
    Str rest = str_from(folder);
    *name = (ModelName){0};
    return folder && drop_prefix(&rest, STR("models--")) && split_repo(rest, STR("--"), name);
}

bool hub_is_name(const char *name) {
    ModelName parts;
    if (!name_parse(name, &parts)) return false;
    /* "models/a.gguf" is far more likely a mistyped path than a repository. */
    bool bare = parts.owner.data == name && parts.quant.size == 0;
    return !(bare && str_ends(parts.repo, STR(".gguf")));
}

bool name_is_safe_path(Str path) {
    if (path.size > NAME_MAX_PATH) return false;
    size_t begin = 0;
    for (size_t i = 0; i <= path.size; i++) {
        unsigned char c = i < path.size ? (unsigned char)path.data[i] : '/';
        if (c < ' ' || c == 0x7F || c == '\\') return false;
        if (c != '/') continue;
        Str part = str_slice(path, begin, i);
        if (part.size == 0 || str_is(part, ".") || str_is(part, "..")) return false;
        begin = i + 1;
    }
    return true;
}

static bool is_hex(Str text, size_t digits) {
    return text.size == digits && is_made_of(text, "0123456789abcdef");
}

bool name_is_commit(Str text) {
    return is_hex(text, COMMIT_DIGITS);
}

bool name_is_blob(Str text) {
    return is_hex(text, SHA1_DIGITS) || is_hex(text, SHA256_DIGITS);
}
