/* weir bench */
#include <stdio.h>
#include <stdlib.h>

#include "base/size.h"
#include "cli/cli.h"

typedef struct Costs {
    weir_op_cost ops[128];
    char names[128][40];
    size_t count;
} Costs;

static void keep_cost(void *user, const weir_op_cost *cost) {
    Costs *costs = user;
    if (costs->count == COUNT_OF(costs->ops)) return;
    snprintf(costs->names[costs->count], sizeof *costs->names, "%s", cost->name);
    costs->ops[costs->count] = *cost;
    costs->ops[costs->count].name = costs->names[costs->count];
    costs->count++;
}

static void print_costs(const Costs *costs, bool decode, double ceiling) {
    double total = 0;
    for (size_t i = 0; i < costs->count; i++)
        total += costs->ops[i].decode == decode ? costs->ops[i].seconds : 0;
    if (total == 0) return;
    printf("\n%-26s %9s %6s %9s %7s %7s %8s\n", decode ? "Decode, for each token" : "Prefill, for each token",
           "us", "time", "MB", "GB/s", "of RAM", "GMAC/s");
    for (const weir_op_cost *op = costs->ops; op < costs->ops + costs->count; op++) {
        if (op->decode != decode) continue;
        printf("%-26s %9.1f %5.1f%%", op->name, op->seconds * 1e6, 100 * op->seconds / total);
        double speed = op->bytes / op->seconds;
        if (op->bytes > 0)
            printf(" %9.2f %7.1f %6.0f%% %8.1f", op->bytes / 1e6, speed / 1e9, 100 * speed / ceiling,
                   op->multiply_adds / op->seconds / 1e9);
        putchar('\n');
    }
}

static void report_costs(Buffer *out, const Costs *costs, double ceiling) {
    report_number(out, "memory_bytes_per_s", ceiling);
    report_open(out, "profile", '[');
    for (const weir_op_cost *op = costs->ops; op < costs->ops + costs->count; op++) {
        report_open(out, NULL, '{');
        report_text(out, "phase", op->decode ? STR("decode") : STR("prefill"));
        report_text(out, "op", str_from(op->name));
        report_number(out, "seconds", op->seconds);
        report_number(out, "bytes", op->bytes);
        report_number(out, "multiply_adds", op->multiply_adds);
        report_close(out, '}');
    }
    report_close(out, ']');
}

static void print_for_people(const weir_bench_options *how, const weir_model_info *info,
                             const weir_bench_result *result) {
    double bytes_a_second = result->decode_tok_s / how->sequences * (double)info->weight_bytes_per_token;
    if (how->prompt_tokens)
        printf("Prefill %5u tokens  %10.2f tokens/s\n", how->prompt_tokens, result->prefill_tok_s);
    if (how->gen_tokens)
        printf("Decode  %5u tokens  %10.2f tokens/s, %.1f GB/s of weights\n", how->gen_tokens,
               result->decode_tok_s, bytes_a_second / 1e9);
    if (how->gen_tokens && result->expert_hit_rate < 1)
        printf("%.1f%% of expert reads hit\n", 100 * result->expert_hit_rate);
    if (result->disk_bytes_per_token)
        printf("%.1f MB read from disk a token\n", (double)result->disk_bytes_per_token / 1e6);
    printf("Peak memory %.0f MB\n", (double)result->peak_rss_bytes / 1e6);
    if (!how->profile) return;
    printf("RAM reads at %.1f GB/s\n", result->memory_bytes_per_s / 1e9);
    print_costs(how->user, false, result->memory_bytes_per_s);
    print_costs(how->user, true, result->memory_bytes_per_s);
}

static void print_json(const weir_bench_options *how, const weir_model_info *info,
                       const weir_bench_result *result) {
    Buffer out = {0};
    report_open(&out, NULL, '{');
    report_number(&out, "prefill_tok_s", result->prefill_tok_s);
    report_number(&out, "decode_tok_s", result->decode_tok_s);
    report_count(&out, "weight_bytes_per_token", info->weight_bytes_per_token);
    report_count(&out, "disk_bytes_per_token", result->disk_bytes_per_token);
    report_number(&out, "expert_hit_rate", result->expert_hit_rate);
    report_count(&out, "peak_rss_bytes", result->peak_rss_bytes);
    report_count(&out, "planned_ram_bytes", info->ram_bytes);
    report_count(&out, "planned_vram_bytes", info->vram_bytes);
    report_text(&out, "device", str_from(info->device));
    report_text(&out, "device_name", str_from(info->device_name));
    report_count(&out, "threads", info->threads);
    report_count(&out, "prompt_tokens", how->prompt_tokens);
    report_count(&out, "gen_tokens", how->gen_tokens);
    report_count(&out, "depth", how->depth);
    report_count(&out, "sequences", how->sequences);
    if (how->profile) report_costs(&out, how->user, result->memory_bytes_per_s);
    report_print(&out, '}');
}

int command_bench(const Call *call) {
    const Setting *s = call->settings;
    Costs costs = {0};
    weir_bench_options how = {.size = sizeof how,
                              .prompt_tokens = s[OPTION_PROMPT_TOKENS].integer,
                              .gen_tokens = s[OPTION_GEN_TOKENS].integer,
                              .depth = s[OPTION_DEPTH].integer,
                              .sequences = s[OPTION_SEQUENCES].integer,
                              .repeat = s[OPTION_REPEAT].integer,
                              .profile = is_on(call, OPTION_PROFILE) ? keep_cost : NULL,
                              .user = &costs};
    weir_model_options loading = model_options(call);
    loading.max_sessions = how.sequences;
    if (!loading.max_context) loading.max_context = how.depth + MAX(how.prompt_tokens, how.gen_tokens) + 2;
    weir_model *model = NULL;
    weir_bench_result result = {sizeof result};
    int status = open_model(call, loading, &model);
    if (!status && weir_bench(model, &how, &result) != WEIR_OK) status = report_library_error();
    if (!status)
        (is_on(call, OPTION_JSON) ? print_json : print_for_people)(&how, weir_model_get_info(model), &result);
    weir_model_close(model);
    return status;
}
