//# elementwise
// A thread has one output, which one of the next sections gives.
@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < WIDTH { store(at.out + id.y * WIDTH + id.x, element(id.y, id.x)); }
}

fn x_at(row: u32, column: u32) -> f32 {
    return load(at.x + row * X_WIDTH + column);
}

fn y_at(row: u32, column: u32) -> f32 {
    return load(at.y + row * Y_WIDTH + column);
}

//# add
fn element(row: u32, column: u32) -> f32 {
    return x_at(row, column) + y_at(row, column);
}

//# gate
fn element(row: u32, column: u32) -> f32 {
    return x_at(row, column) * activate(y_at(row, column / (WIDTH / Y_WIDTH)), ACTIVATION);
}

//# activate
fn element(row: u32, column: u32) -> f32 {
    return activate(x_at(row, column), ACTIVATION);
}

//# scale
fn element(row: u32, column: u32) -> f32 {
    var y = x_at(row, column) * bitcast<f32>(at.factor);
    if has_weight { y *= vectors[at.weight + column]; }
    if has_bias { y += vectors[at.bias + column]; }
    return y;
}

//# clamp
fn element(row: u32, column: u32) -> f32 {
    return min(max(x_at(row, column), bitcast<f32>(at.low)), bitcast<f32>(at.high));
}

//# slice
fn element(row: u32, column: u32) -> f32 {
    return x_at(row, at.first + column);
}

//# select
fn element(row: u32, column: u32) -> f32 {
    return x_at(batch.words[batch.selected_at + row], column);
}

//# join
fn element(row: u32, column: u32) -> f32 {
    let runs = vec2u(X_WIDTH, Y_WIDTH) / PARTS;
    let part = column / (runs.x + runs.y);
    let i = column % (runs.x + runs.y);
    if i < runs.x { return x_at(row, part * runs.x + i); }
    return y_at(row, part * runs.y + i - runs.x);
}

//# mix
fn element(row: u32, column: u32) -> f32 {
    let run = WIDTH / TO;
    var sum = 0.0;
    for (var i = 0u; i < X_WIDTH / run; i++) {
        sum += x_at(row, i * run + column % run) * select(1.0, y_at(row, i * TO + column / run), has_y);
    }
    return sum * bitcast<f32>(at.factor);
}

//# rope
// The host has made each row's cosines and sines, as a GPU's are too rough.
fn element(row: u32, column: u32) -> f32 {
    let i = column % HEAD_WIDTH - FIRST;
    if i >= 2u * PAIRS { return x_at(row, column); }
    let second = select(i >= PAIRS, i % 2u == 1u, ADJACENT);
    let apart = select(PAIRS, 1u, ADJACENT);
    let angle = at.turns + 2u * (row * PAIRS + select(i % PAIRS, i / 2u, ADJACENT));
    let partner = x_at(row, select(column + apart, column - apart, second));
    return x_at(row, column) * load(angle) + select(-partner, partner, second) * load(angle + 1u);
}

//# blend
fn element(row: u32, column: u32) -> f32 {
    let own = sequence_of(row);
    var sum = 0.0;
    for (var tap = 0u; tap < TAPS; tap++) {
        var weight = vectors[at.weight + tap * WIDTH + column];
        if has_y { weight += y_at(row, tap * (Y_WIDTH / TAPS) + column / RUN); }
        if row + AHEAD - tap - own.first_row < own.rows { sum += weight * x_at(row + AHEAD - tap, column); }
    }
    return sum;
}

//# combine
// x has each pick's outputs, and y the picks.
fn element(row: u32, column: u32) -> f32 {
    var sum = 0.0;
    for (var pick = 0u; pick < X_WIDTH / WIDTH; pick++) {
        sum += y_at(row, 2u * pick + 1u) * x_at(row, pick * WIDTH + column);
    }
    return plus_sums(sum, row * WIDTH + column);
}

//# norm
// A workgroup takes one group.
@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) t: u32) {
    let first = id.y * WIDTH + id.x * GROUP;
    var mean = 0.0;
    var squares = 0.0;
    if CENTRED {
        for (var i = t; i < GROUP; i += THREADS) { mean += load(at.x + first + i); }
        mean = reduce(mean, t, false) / f32(GROUP);
    }
    for (var i = t; i < GROUP; i += THREADS) {
        let x = load(at.x + first + i) - mean;
        squares += x * x;
    }
    let factor = inverseSqrt(reduce(squares, t, false) / f32(GROUP) + EPSILON);
    for (var i = t; i < GROUP; i += THREADS) {
        var y = (load(at.x + first + i) - mean) * factor;
        if has_weight { y *= vectors[at.weight + i]; }
        if has_bias { y += vectors[at.bias + i]; }
        y *= bitcast<f32>(at.factor);
        if has_scale_weight { y *= vectors[at.scale_weight + id.x * GROUP + i]; }
        if has_scale_bias { y += vectors[at.scale_bias + id.x * GROUP + i]; }
        store(at.out + first + i, plus_sums(y, first + i));
    }
}

//# hadamard
var<workgroup> run: array<f32, BLOCK>;

// A workgroup takes one run.
@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) t: u32) {
    let first = id.x * BLOCK;
    for (var i = t; i < BLOCK; i += 256u) {
        run[i] = load(at.x + id.y * WIDTH + select(first + i, u32(vectors[at.order + first + i]), has_order));
        if has_signs { run[i] *= vectors[at.signs + first + i]; }
    }
    for (var apart = 1u; apart < BLOCK; apart *= 2u) {
        workgroupBarrier();
        for (var pair = t; pair < BLOCK / 2u; pair += 256u) {
            let i = 2u * pair - (pair & (apart - 1u));
            let both = vec2f(run[i], run[i + apart]);
            run[i] = both.x + both.y;
            run[i + apart] = both.x - both.y;
        }
    }
    workgroupBarrier();
    for (var i = t; i < BLOCK; i += 256u) { store(at.out + id.y * WIDTH + first + i, run[i] / sqrt(f32(BLOCK))); }
}
