/* weir plan */
#include <math.h>

#include "base/size.h"
#include "cli/looking.h"

enum { BAR_WIDTH = 50 };

static const struct {
    const char *key;
    char mark;
} parts[] = {{"weights", '#'}, {"experts", '='}, {"context", 'c'},
             {"scratch", 's'}, {"vision", 'v'},  {"process", '.'}};

static const struct {
    const char *key, *title;
} tiers[] = {{"vram", "GPU"}, {"ram", "RAM"}, {"disk", "Disk"}};

/* The prefix cache is left out: it takes only memory that is spare, and would dwarf a small model. */
static double drawn_bytes(const Json *tier) {
    double bytes = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++) bytes += number_at(tier, parts[i].key);
    return bytes;
}

/* All bars have one scale, on which `longest` bytes fill the width. */
static void print_bar(const Json *tier, double longest) {
    double bytes = 0;
    int drawn = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        bytes += number_at(tier, parts[i].key);
        for (; drawn < (int)lround(BAR_WIDTH * bytes / longest); drawn++) putchar(parts[i].mark);
    }
    printf("%*s| ", BAR_WIDTH - drawn, "");
    print_bytes(bytes);
    putchar('\n');
}

static void print_placement(const Json *plan) {
    const Json *by_tier = json_get(plan, "tiers");
    double longest = 0;
    for (size_t t = 0; t < COUNT_OF(tiers); t++)
        longest = fmax(longest, drawn_bytes(json_get(by_tier, tiers[t].key)));
    for (size_t t = 0; t < COUNT_OF(tiers); t++) {
        const Json *tier = json_get(by_tier, tiers[t].key);
        if (drawn_bytes(tier) == 0) continue;
        printf("%-5s|", tiers[t].title);
        print_bar(tier, longest);
        for (size_t i = 0; i < COUNT_OF(parts); i++)
            if (number_at(tier, parts[i].key) > 0)
                printf("      %c %-13s%9.1f MB\n", parts[i].mark, parts[i].key,
                       number_at(tier, parts[i].key) / 1e6);
        if (number_at(tier, "prefix_cache") > 0)
            printf("        and up to %.1f MB for the prefix cache\n", number_at(tier, "prefix_cache") / 1e6);
    }
    putchar('\n');
}

static void print_route(const Json *route, Str chosen) {
    Str name = json_str(json_get(route, "route"));
    printf("%c %-13s ", str_equal(name, chosen) ? '*' : ' ', name.data);
    if (json_bool(json_get(route, "ok"), false)) {
        double rate = number_at(route, "decode_tok_s"), read = number_at(route, "disk_bytes_per_token");
        printf("yes  about %.*f tokens/s", rate < 1 ? 2 : rate < 20, rate);
        if (number_at(route, "expert_hit_rate") < 1)
            printf(", %.0f%% of expert reads hit", 100 * number_at(route, "expert_hit_rate"));
        if (read > 0) printf(", %.0f MB read a token", read / 1e6);
    } else {
        printf("no   %s: ", json_str(json_get(route, "code")).data);
        print_text(json_get(route, "message"));
        printf("\n%21s", "");
        print_text(json_get(route, "remedy"));
    }
    putchar('\n');
}

static void print_routes(const Json *plan) {
    const Json *routes = json_get(plan, "routes");
    if (json_get(plan, "route")) {
        printf("Runs %s.\n\n", json_str(json_get(plan, "summary")).data);
        print_placement(plan);
    }
    for (size_t i = 0; i < json_length(routes); i++)
        print_route(json_at(routes, i), json_str(json_get(plan, "route")));
}

static void print_plan(const Json *plan) {
    const Json *ranks = json_get(plan, "ranks");
    print_text(json_get(plan, "path"));
    printf(": %s, ", json_str(json_get(plan, "architecture")).data);
    print_bytes(number_at(plan, "weight_bytes"));
    puts(json_bool(json_get(plan, "stored"), true) ? "" : ", not downloaded yet");
    if (ranks && json_get(plan, "decode_tok_s"))
        printf("On %zu machines like this one, at most %.1f tokens/s.\n", json_length(ranks),
               number_at(plan, "decode_tok_s"));
    for (size_t i = 0; i < json_length(ranks); i++) {
        const Json *rank = json_at(ranks, i);
        printf("\nRank %zu has %.0f layers from layer %.0f, with ", i, number_at(rank, "layers"),
               number_at(rank, "first_layer"));
        print_bytes(number_at(rank, "weight_bytes"));
        puts(" of weights.");
        print_routes(rank);
    }
    print_routes(plan);
}

int command_plan(const Call *call) {
    char *json;
    weir_model_options how = model_options(call);
    console_status("Measuring");
    weir_status status = weir_plan(call->model, &how, &json);
    return show_answer(call, status, json, print_plan);
}
