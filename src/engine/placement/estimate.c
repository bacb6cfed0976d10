#include "engine/placement/estimate.h"

#include "base/measure.h"
#include "base/size.h"
#include "engine/placement/speed_trial.h"

/* What a step adds to its products' time, as measured on whole models. */
static const double CPU_OVERHEAD = 1.15, GPU_SECONDS_PER_OP = 1.2e-6, GPU_SECONDS_PER_STOP = 40e-6,
                    GPU_SECONDS_PER_ERRAND = 25e-6, WEBGPU_SECONDS_PER_OP = 6e-6;

static Speeds usual_speeds(uint32_t threads) {
    return (Speeds){MIN(8e9 * threads, 50e9), 500e9, 1e9 * threads, 20e9, 1.5e9};
}

/* A token's reads, in bytes. */
typedef struct Traffic {
    double dense, routed;
    double past_home; /* routed bytes that the device's own memory lacks */
    double file;      /* read from the file */
    double disk;      /* the part of those that the page cache lacks too */
} Traffic;

static double missed_bytes(const ProgramSizes *sizes, const Locality *locality, double pool_bytes) {
    if (sizes->expert_bytes == 0) return 0;
    return (double)sizes->routed_bytes *
           (1 - locality_hit_rate(locality, pool_bytes / (double)sizes->expert_bytes));
}

/* The page cache keeps all of the streamed layers or, as they come round in order, none. Experts come round
 * too slowly for one conversation to change much of what it has. */
static void add_file_traffic(const Survey *s, const Plan *plan, const Evidence *e, Traffic *t) {
    ProgramSizes sizes = program_sizes(&s->model->program);
    double held = (double)sizes.expert_bytes - (double)plan->bytes[TIER_DISK][PART_EXPERTS];
    double layers = route_on_gpu(plan->route) ? 0 : (double)plan->streamed_bytes;
    double experts = plan->bytes[TIER_DISK][PART_EXPERTS] ? missed_bytes(&sizes, &e->locality, held) : 0;
    double room = (double)s->free_ram - (double)plan->ram_bytes - layers;
    t->file = t->disk = layers + experts;
    if (plan->io == WEIR_IO_DIRECT || room < 0) return;
    t->disk = experts * (1 - e->cached);
}

static Traffic find_traffic(const Survey *s, const Plan *plan, const Evidence *e) {
    const Program *program = &s->model->program;
    ProgramSizes sizes = program_sizes(program);
    Traffic t = {(double)sizes.dense_bytes, (double)sizes.routed_bytes};
    if (plan->route == ROUTE_GPU_RESIDENT || plan->route == ROUTE_CPU_RESIDENT) return t;
    double pool = (double)plan->bytes[route_on_gpu(plan->route) ? TIER_VRAM : TIER_RAM][PART_EXPERTS];
    double cacheable = 1 - (double)plan->host_banks / MAX(program->bank_count, 1);
    t.past_home = t.routed * (1 - cacheable);
    if (cacheable > 0) t.past_home += cacheable * missed_bytes(&sizes, &e->locality, pool / cacheable);
    add_file_traffic(s, plan, e, &t);
    return t;
}

/* Packing takes the cores that would compute. Layers are read all along, but experts only once they are
 * picked. */
static double cpu_seconds(const Plan *plan, const Speeds *v, const Traffic *t) {
    double dense = CPU_OVERHEAD * t->dense / v->cpu, routed = CPU_OVERHEAD * t->routed / v->cpu;
    double waiting = t->disk / v->disk + (plan->streamed_bytes ? 0 : dense);
    double packing = (t->file - t->disk) / v->packing;
    return MAX(dense + routed + t->file / v->packing, waiting + packing);
}

/* CPU threads share the missed experts with the bus, unless some are on disk. */
static double gpu_seconds(const Program *program, const Plan *plan, const Speeds *v, const Traffic *t) {
    bool stops = plan->bytes[TIER_DISK][PART_EXPERTS], helped = plan->config.cpu_helps && !stops;
    double linked = t->past_home + (double)plan->streamed_bytes;
    double each_bank = stops ? GPU_SECONDS_PER_STOP : helped ? GPU_SECONDS_PER_ERRAND : 0;
    return (t->dense + t->routed - linked) / v->gpu + linked / (v->link + (helped ? v->cpu : 0)) +
           t->disk / v->disk + (t->file - t->disk) / v->packing +
           program->op_count * (plan_spills(plan) ? GPU_SECONDS_PER_OP : WEBGPU_SECONDS_PER_OP) +
           program->bank_count * each_bank;
}

Estimate estimate_route(const Survey *s, const Plan *plan, const Evidence *evidence) {
    const Evidence *e = evidence ? evidence : &(Evidence){usual_speeds(plan->config.threads)};
    Traffic t = find_traffic(s, plan, e);
    double seconds = route_on_gpu(plan->route) ? gpu_seconds(&s->model->program, plan, &e->speeds, &t)
                                               : cpu_seconds(plan, &e->speeds, &t);
    return (Estimate){1 / seconds, t.routed > 0 ? 1 - t.past_home / t.routed : 1, t.file};
}

static void keep_measured(double *speed, double measured) {
    if (measured > 0) *speed = measured;
}

void evidence_gather(const Survey *s, const File *file, Evidence *e) {
    *e = (Evidence){usual_speeds(s->routes[0].plan.config.threads)};
    bool reads_file = false, pages = false;
    for (const Verdict *v = s->routes; v < s->routes + ROUTE_COUNT; v++) {
        if (v->refusal) continue;
        const Plan *plan = &v->plan;
        bool gpu = route_on_gpu(plan->route);
        TrialSpeeds trial = speed_trial(&s->model->program, plan, false);
        keep_measured(gpu ? &e->speeds.gpu : &e->speeds.cpu, trial.decode);
        keep_measured(&e->speeds.packing, trial.packing);
        if (plan_spills(plan) && plan->route != ROUTE_GPU_RESIDENT)
            keep_measured(&e->speeds.link, speed_trial(&s->model->program, plan, true).decode);
        reads_file |= plan->bytes[TIER_DISK][PART_EXPERTS] || plan->route == ROUTE_CPU_STREAMED;
        pages |= plan->route != ROUTE_GPU_RESIDENT && plan->route != ROUTE_CPU_RESIDENT;
    }
    if (file && pages) locality_read(&s->model->program, &e->locality);
    if (file && reads_file) {
        e->cached = file_cached_share(file);
        keep_measured(&e->speeds.disk, measure_disk_speed(file));
    }
}
