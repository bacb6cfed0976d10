/* weir embed: a JSON array for each line, empty lines included, so that the output lines up with the input.
 */
#include <stdio.h>
#include <stdlib.h>

#include "base/size.h"
#include "cli/cli.h"

static void split_lines(Str text, Buffer *lines) {
    for (size_t begin = 0, end; begin < text.size; begin = end + 1) {
        end = str_find(text, STR("\n"), begin);
        end = MIN(end, text.size);
        Str line = str_slice(text, begin, end);
        buffer_append(lines, &(weir_text){line.data, line.size - str_ends(line, STR("\r"))},
                      sizeof(weir_text));
    }
}

static bool show_progress(void *user, const char *what, uint64_t done, uint64_t total) {
    (void)user;
    console_status("%s: %zu of %zu lines", what, (size_t)done, (size_t)total);
    return true;
}

static int embed_lines(const Call *call, weir_model *model, const weir_text *lines, size_t count) {
    weir_embed_options how = {sizeof how, call->settings[OPTION_DIMENSIONS].integer,
                              is_on(call, OPTION_TRUNCATE), show_progress};
    size_t width = weir_model_get_info(model)->embedding_width;
    if (how.dimensions) width = MIN(width, how.dimensions);
    float *vectors = mem_alloc(count * width + 1, sizeof *vectors);
    if (!vectors) return report_out_of_memory();
    int status = weir_embed(model, lines, count, &how, vectors, NULL) == WEIR_OK ? 0 : report_library_error();
    for (size_t i = 0; !status && i < count; i++) {
        Buffer out = {0};
        json_write_floats(&out, vectors + i * width, width);
        report_print(&out, 0);
    }
    mem_free(vectors);
    return status;
}

int command_embed(const Call *call) {
    const Setting *input = &call->settings[OPTION_INPUT];
    Buffer text = {0}, lines = {0};
    Error error;
    weir_model *model = NULL;
    int status = open_model(call, model_options(call), &model);
    if (!status && !read_text(input->given ? input->text : "-", &text, &error)) status = report_error(&error);
    if (!status) split_lines(buffer_str(&text), &lines);
    if (!status)
        status = lines.failed
                     ? report_out_of_memory()
                     : embed_lines(call, model, (weir_text *)lines.data, lines.size / sizeof(weir_text));
    weir_model_close(model);
    buffer_free(&text);
    buffer_free(&lines);
    return status;
}
