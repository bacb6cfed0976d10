/* Serves the chat page. */
#include "server/page.h"

#include "base/size.h"
#include "server/service.h"

static const char *type_of(const char *name) {
    static const char *const types[][2] = {{".html", "text/html; charset=utf-8"},
                                           {".css", "text/css; charset=utf-8"},
                                           {".js", "text/javascript; charset=utf-8"},
                                           {".svg", "image/svg+xml"}};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (str_is(str_from(strrchr(name, '.')), types[i][0])) return types[i][1];
    return "application/octet-stream";
}

void page_answer(Query *query) {
    Str name = query->rest.size ? query->rest : STR("index.html");
    const EmbeddedFile *file = page_files;
    while (file->name && !str_is(name, file->name)) file++;
    if (!file->name) {
        failure_set(&query->failure, STATUS_NOT_FOUND, NULL, "the page has no file %.*s", STR_ARG(name));
        return;
    }
    query->type = type_of(file->name);
    buffer_add(&query->out, file->content);
}

void page_answer_options(Query *query) {
    buffer_add(&query->out, query->service->config->option_table);
}
