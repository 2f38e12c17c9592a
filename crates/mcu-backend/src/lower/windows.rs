//! Windows that slide over the rows of an image.

use ir_core::{OpId, Permutation};
use mcu_kernels::number::{Floats, Integers};
use mcu_kernels::pool::MaxPool;
use mcu_kernels::window::Window;
use ops::Pool;
use regions::IndexBox;

use super::rows::{MAX_PIECES, bands};
use super::state::Lowering;
use super::value::Value;
use crate::{Error, cost_model};

const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// The window, the output's row, and each row of the input that it meets or `None` for padding.
pub(super) type Row = (Window, Value, Vec<Option<Value>>);

/// Begins the layer of some ops, the first of which slides a window over an image.
pub(super) fn image_rows(
    all: &mut Lowering<'_>,
    ops: &[OpId],
    windows: &[ops::Window],
) -> Result<(Value, Vec<Row>), Error> {
    let (&[down, across], node) = (windows, &all.graph[ops[0]]) else {
        return Err(Error::Unsupported("a window over three axes".into()));
    };
    let image =
        all.with_dense_end(node.name(), all.values[&node.inputs()[0]].transposed(CHANNELS_LAST), 2)?;
    let ((name, ty), [_, height, input_width, channels]) =
        (all.begin(ops), [0, 1, 2, 3].map(|axis| image.shape()[axis]));
    let boxes =
        Vec::from_iter(bands(&IndexBox::full(&ty.shape), 0, 1).iter().flat_map(|one| bands(one, 2, 1)));
    let result =
        all.allocate(Some(name), ty, &Permutation::new(CHANNELS_LAST).expect("they are four axes"), &boxes);
    let ops::Window { size: width, stride, dilation, before, .. } = across;
    let window = Window {
        height: down.size,
        width,
        stride,
        dilation,
        before,
        input_width,
        output_width: ty.shape[3],
        channels,
    };
    let row = |own: &IndexBox| {
        let met = (0..down.size).map(|tap| {
            (own[2].start * down.stride + tap * down.dilation)
                .checked_sub(down.before)
                .filter(|&row| row < height)
        });
        (
            window,
            result.window(own),
            met.map(|row| Some(image.window(&[own[0].clone(), row?..row? + 1, 0..input_width, 0..channels])))
                .collect(),
        )
    };
    let rows = boxes.iter().map(row).collect();
    Ok((result, rows))
}

/// The same for a matrix, whose rows are pixels that a window of one meets.
pub(super) fn matrix_rows(all: &mut Lowering<'_>, ops: &[OpId]) -> Result<(Value, Vec<Row>), Error> {
    let node = &all.graph[ops[0]];
    let left = all.values[&node.inputs()[0]].clone();
    let (rank, channels) = (left.shape().len(), left.shape()[left.shape().len() - 1]);
    let (left, (name, ty)) = (all.with_dense_end(node.name(), left, rank)?, all.begin(ops));
    let count = left.count() / channels;
    let flat = |value: &Value| {
        value.with_layout(value.layout.reshaped([count, value.count() / count]).expect("it is dense"))
    };
    let boxes = bands(
        &IndexBox::full(&[count, ty.shape[ty.shape.len() - 1]]),
        0,
        count.div_ceil(MAX_PIECES).next_multiple_of(2),
    );
    let result = all.allocate(Some(name), ty, &Permutation::identity(ty.shape.len()), &boxes);
    let row = |own: &IndexBox| {
        let pixels = own[0].len();
        let window = Window {
            height: 1,
            width: 1,
            stride: 1,
            dilation: 1,
            before: 0,
            input_width: pixels,
            output_width: pixels,
            channels,
        };
        (window, flat(&result).window(own), vec![Some(flat(&left).window(&[own[0].clone(), 0..channels]))])
    };
    let rows = boxes.iter().map(row).collect();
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
