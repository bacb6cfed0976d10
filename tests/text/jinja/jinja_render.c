/* Renders templates for the Python tests. Each line of input is
 *     {"template": "...", "variables": {...}, "untrusted": {...}, "now": 0}
 * and each line of output is {"text": "...", "marks": "0110..."} or {"error": "...", "parsed": true}. */
#include "support/check.h"
#include "text/jinja/jinja.h"

enum { MAX_VARIABLES = 64 };

static size_t add_variables(JinjaVariable *variables, size_t count, const Json *object, bool untrusted) {
    for (size_t i = 0; object && i < object->count; i++) {
        REQUIRE(count < MAX_VARIABLES);
        const JsonMember *member = &object->members[i];
        variables[count++] = (JinjaVariable){member->key.data, &member->value, untrusted};
    }
    return count;
}

static void answer(const Json *request, Buffer *reply) {
    JinjaVariable variables[MAX_VARIABLES];
    size_t count = add_variables(variables, 0, json_get(request, "variables"), false);
    count = add_variables(variables, count, json_get(request, "untrusted"), true);
    Error error = {0};
    Rendered rendered;
    Template *parsed = jinja_parse(json_str(json_get(request, "template")), &error);
    if (parsed &&
        jinja_render(parsed, variables, count, json_int(json_get(request, "now"), 0), &rendered, &error)) {
        buffer_add(reply, STR("{\"text\": "));
        json_write_string(reply, buffer_str(&rendered.text));
        buffer_add(reply, STR(", \"marks\": \""));
        for (size_t i = 0; i < rendered.untrusted.size; i++)
            buffer_add_byte(reply, (char)('0' + rendered.untrusted.data[i]));
        buffer_add(reply, STR("\"}"));
        rendered_free(&rendered);
    } else {
        REQUIRE(error.code == ERROR_TEMPLATE);
        buffer_add(reply, STR("{\"error\": "));
        json_write_string(reply, str_from(error.message));
        buffer_printf(reply, ", \"parsed\": %s}", parsed ? "true" : "false");
    }
    jinja_free(parsed);
}

int main(void) {
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, stdin)) > 0;) {
        Arena arena = {0};
        Buffer reply = {0};
        Error error = {0};
        const Json *request = json_parse(&arena, (Str){line, size}, &error);
        REQUIRE_OK(request, error);
        answer(request, &reply);
        REQUIRE(!reply.failed);
        puts(reply.data);
        buffer_free(&reply);
        arena_free(&arena);
    }
    free(line);
    return check_result();
}
