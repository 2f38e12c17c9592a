//! Windows that slide over the rows of an image.

use ir_core::{OpId, Permutation, Scalar};
use mcu_kernels::number::{Floats, Integers};
use mcu_kernels::pool::MaxPool;
use mcu_kernels::window::Window;
use ops::Pool;
use regions::IndexBox;

use super::rows::{MAX_BANDS, bands};
use super::state::Lowering;
use super::value::Value;
use crate::{Error, cost_model};

const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// The window, the output's row, and each row of the input that it meets or `None` for padding.
pub(super) type Row = (Window, Value, Vec<Option<Value>>);

/// A product's weights, by output channel, row, tap and input channel.
pub(super) struct Filters {
    pub(super) values: Vec<Scalar>,
    pub(super) count: usize,
    pub(super) groups: usize,
}

/// The fewest pixels in a band of a line. Each band reads the edge of the last one again.
const LEAST_PIXELS: usize = 8;

fn sliding(
    across: ops::Window,
    height: usize,
    [input_width, output_width]: [usize; 2],
    channels: usize,
) -> Window {
    let ops::Window { size: width, stride, dilation, before, .. } = across;
    Window { height, width, stride, dilation, before, input_width, output_width, channels }
}

/// Begins the layer of some ops, the first of which slides a window over an image or a line.
pub(super) fn image_rows(
    all: &mut Lowering<'_>,
    ops: &[OpId],
    windows: &[ops::Window],
) -> Result<(Value, Vec<Row>), Error> {
    let (node, input) = (&all.graph[ops[0]], all.values[&all.graph[ops[0]].inputs()[0]].clone());
    let is_flat = |axis: usize| {
        input.shape()[2 + axis] == 1
            && (windows[axis].size, windows[axis].before, windows[axis].after) == (1, 0, 0)
    };
    let [down, across] = match *windows {
        [along] => return line_bands(all, ops, input, along, 2),
        [_, along] if is_flat(0) => return line_bands(all, ops, input, along, 3),
        [along, _] if is_flat(1) => return line_bands(all, ops, input, along, 2),
        [down, across] => [down, across],
        _ => return Err(Error::Unsupported("a window over three axes".into())),
    };
    let image = all.with_dense_end(node.name(), input.transposed(CHANNELS_LAST), 2)?;
    let ((name, ty), [_, height, input_width, channels]) =
        (all.begin(ops), [0, 1, 2, 3].map(|axis| image.shape()[axis]));
    let boxes =
        Vec::from_iter(bands(&IndexBox::full(&ty.shape), 0, 1).iter().flat_map(|one| bands(one, 2, 1)));
    let result =
        all.allocate(Some(name), ty, &Permutation::new(CHANNELS_LAST).expect("they are four axes"), &boxes);
    let window = sliding(across, down.size, [input_width, ty.shape[3]], channels);
    let row = |own: &IndexBox| {
        let met = (0..down.size).map(|tap| {
            (own[2].start * down.stride + tap * down.dilation)
                .checked_sub(down.before)
                .filter(|&row| row < height)
        });
        let met =
            met.map(|row| Some(image.window(&[own[0].clone(), row?..row? + 1, 0..input_width, 0..channels])));
        (window, result.window(own), met.collect())
    };
    let rows = boxes.iter().map(row).collect();
    Ok((result, rows))
}

/// The same for an input that is long only along one axis, as sound is. Each band of it is an image of one row.
fn line_bands(
    all: &mut Lowering<'_>,
    ops: &[OpId],
    input: Value,
    along: ops::Window,
    axis: usize,
) -> Result<(Value, Vec<Row>), Error> {
    let (rank, [batch, channels, len]) = (input.shape().len(), [0, 1, axis].map(|own| input.shape()[own]));
    let order = Permutation::sorted_by_key(rank, |own| own == 1);
    let lines =
        all.with_dense_end(all.graph[ops[0]].name(), input.transposed(order.iter().copied()), rank - 1)?;
    let lines =
        lines.with_layout(lines.layout.reshaped([batch, len, channels]).expect("only an axis of one goes"));
    let (name, ty) = all.begin(ops);
    let band = ty.shape[axis].div_ceil(MAX_BANDS).max(LEAST_PIXELS).next_multiple_of(2);
    let boxes =
        Vec::from_iter(bands(&IndexBox::full(&ty.shape), 0, 1).iter().flat_map(|one| bands(one, axis, band)));
    let result = all.allocate(Some(name), ty, &order, &boxes);
    let row = |own: &IndexBox| {
        let padded = own[axis].start * along.stride..(own[axis].end - 1) * along.stride + along.extent();
        let [start, end] = [padded.start, padded.end].map(|at| at.saturating_sub(along.before).min(len));
        let within = ops::Window { before: along.before.saturating_sub(padded.start), ..along };
        let met = (start < end)
            .then(|| all.in_one_piece(lines.window(&[own[0].clone(), start..end, 0..channels])))
            .transpose()?;
        Ok((sliding(within, 1, [end - start, own[axis].len()], channels), result.window(own), vec![met]))
    };
    let rows = boxes.iter().map(row).collect::<Result<_, Error>>()?;
    Ok((result, rows))
}

/// The same for a matrix, whose rows are pixels that a window of one meets.
pub(super) fn matrix_rows(all: &mut Lowering<'_>, ops: &[OpId]) -> Result<(Value, Vec<Row>), Error> {
    let node = &all.graph[ops[0]];
    let left = all.values[&node.inputs()[0]].clone();
    let (rank, channels) = (left.shape().len(), left.shape()[left.shape().len() - 1]);
    let (left, (name, ty)) = (all.with_dense_end(node.name(), left, rank)?, all.begin(ops));
    let (count, columns) = (left.count() / channels, ty.shape[ty.shape.len() - 1]);
    let flat = |value: &Value| {
        value.with_layout(value.layout.reshaped([count, value.count() / count]).expect("it is dense"))
    };
    let boxes = bands(&IndexBox::full(&[count, channels]), 0, count.div_ceil(MAX_BANDS).next_multiple_of(2));
    let boxes = all.at_pieces(boxes, &flat(&left), &[0]);
    let written = Vec::from_iter(boxes.iter().map(|own| own.with_range(1, 0..columns)));
    let result = all.allocate(Some(name), ty, &Permutation::identity(ty.shape.len()), &written);
    let row = |(read, written): (&IndexBox, &IndexBox)| {
        (
            sliding(ops::Window::new(1), 1, [read[0].len(); 2], channels),
            flat(&result).window(written),
            vec![Some(flat(&left).window(read))],
        )
    };
    let rows = boxes.iter().zip(&written).map(row).collect();
    Ok((result, rows))
}

pub(super) fn operands<'a>(first: &[Option<&'a Value>], rows: &'a [Option<Value>]) -> Vec<Option<&'a Value>> {
    first.iter().copied().chain(rows.iter().map(Option::as_ref)).collect()
}

pub(super) fn max_pool(all: &mut Lowering<'_>, op: OpId, pool: &Pool) -> Result<Value, Error> {
    let (result, rows) = image_rows(all, &[op], &pool.windows)?;
    let (ty, bytes) = (result.kernel_type()?, result.dtype.size());
    for (window, output, inputs) in &rows {
        let meets_input = |position| (0..window.width).any(|tap| window.pixel(position, tap).is_some());
        if inputs.iter().all(Option::is_none) || !(0..window.output_width).all(meets_input) {
            return Err(Error::Unsupported("a pool with a window that is all padding".into()));
        }
        let (operands, cost) = (
            operands(&[Some(output)], inputs),
            cost_model::GENERAL.instructions(window.height * window.width, output.count()),
        );
        match result.dtype.is_float() {
            true => {
                all.call_writing(MaxPool { domain: Floats, window: *window, ty, bytes }, 1, &operands, cost)
            }
            false => {
                all.call_writing(MaxPool { domain: Integers, window: *window, ty, bytes }, 1, &operands, cost)
            }
        }?;
    }
    Ok(result)
}
