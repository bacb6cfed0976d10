/* weir describe */
#include "cli/looking.h"

static void print_line(const char *title, const Json *text) {
    if (!text) return;
    printf("%-14s", title);
    print_text(text);
    putchar('\n');
}

static void print_model(const Json *model) {
    const Json *types = json_get(model, "types");
    print_line("Model", json_get(model, "path"));
    print_line("Architecture", json_get(model, "architecture"));
    print_line("Task", json_get(model, "task"));
    printf("%-14s%.2f billion parameters in ", "Size", number_at(model, "parameters") / 1e9);
    print_bytes(number_at(model, "bytes"));
    printf("\n%-14s", "Types");
    for (size_t i = 0; i < json_length(types); i++) {
        const Json *type = json_at(types, i);
        if (i) fputs(", ", stdout);
        print_text(json_get(type, "type"));
        printf(" %.1f%%", 100 * number_at(type, "parameters") / number_at(model, "parameters"));
    }
    putchar('\n');
    if (!json_get(model, "layers")) return;
    printf("%-14s%.0f layers of width %.0f", "Shape", number_at(model, "layers"), number_at(model, "width"));
    if (number_at(model, "experts") > 0) printf(" with %.0f experts each", number_at(model, "experts"));
    printf("; context %.0f; a token reads ", number_at(model, "trained_context"));
    print_bytes(number_at(model, "weight_bytes_per_token"));
    putchar('\n');
}

static void print_description(const Json *description) {
    const Json *files = json_get(description, "files");
    print_line("Repository", json_get(description, "repository"));
    print_line(json_bool(json_get(description, "from_cache"), false) ? "Last seen at" : "Commit",
               json_get(description, "commit"));
    printf("%-14s", "Formats");
    print_list(json_get(description, "formats"));
    putchar('\n');
    if (json_get(description, "path")) print_model(description);
    print_line("Cannot run", json_get(description, "reason"));
    puts("Files");
    for (size_t i = 0; i < json_length(files); i++) {
        const Json *file = json_at(files, i);
        printf("%10.1f MB  ", number_at(file, "bytes") / 1e6);
        print_text(json_get(file, "path"));
        puts(json_get(description, "repository") && json_bool(json_get(file, "stored"), false) ? " (stored)"
                                                                                               : "");
    }
}

int command_describe(const Call *call) {
    char *json;
    weir_model_options how = model_options(call);
    weir_status status = weir_describe(call->model, &how, &json);
    return show_answer(call, status, json, print_description);
}
