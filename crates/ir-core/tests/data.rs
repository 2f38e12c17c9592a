//! Values: their checks, their alignment and what they share.

use ir_core::{DType, Data, Error, ShapeError, TensorType};

#[test]
fn a_value_must_fill_its_type() {
    let ty = TensorType::new(DType::I16, [3]);
    assert_eq!(Data::new([3], vec![1_i16, 2]), Err(Error::WrongLength(ty, 4)));
    let huge = TensorType::new(DType::F64, [usize::MAX / 4]);
    assert_eq!(Data::build(huge.clone(), |_| ()), Err(ShapeError::TooLarge(huge).into()));
    assert!(Data::scalar(1_u8).reinterpreted(TensorType::new(DType::U16, [])).is_err());
}

#[test]
fn elements_are_read_only_as_their_own_type() {
    let flags = Data::build(TensorType::new(DType::Bool, [3]), |bytes| bytes[1] = 1).unwrap();
    assert_eq!(flags.values::<u8>().unwrap()[..], [0, 1, 0]);
    assert_eq!(flags.values::<i8>(), None);
    assert!(Data::vector(Vec::<f32>::new()).values::<f32>().unwrap().is_empty());
}

#[test]
fn unaligned_bytes_give_the_same_elements() {
    let aligned = Data::build(TensorType::new(DType::U8, [9]), |bytes| bytes[1..].fill(1)).unwrap();
    let odd = aligned.flat_slice(1..9).unwrap().reinterpreted(TensorType::new(DType::U32, [2])).unwrap();
    assert_eq!(odd.bytes().as_ptr(), aligned.bytes()[1..].as_ptr());
    assert_eq!(odd.values::<u32>().unwrap()[..], [0x0101_0101; 2]);
    let copy = odd.aligned().unwrap();
    assert!(copy == odd && copy.bytes().as_ptr().cast::<u32>().is_aligned());
}

#[test]
fn a_flat_slice_stays_in_range() {
    let data = Data::vector(vec![1_i32, 2, 3]);
    assert_eq!(data.flat_slice(1..3), Some(Data::vector(vec![2_i32, 3])));
    for (start, end) in [(2, 4), (2, 1), (0, usize::MAX)] {
        assert_eq!(data.flat_slice(start..end), None);
    }
}

#[test]
fn values_are_equal_by_type_and_bits() {
    assert_eq!(Data::scalar(f32::NAN), Data::scalar(f32::NAN));
    assert_ne!(Data::scalar(0.0_f32), Data::scalar(-0.0_f32));
    assert_ne!(Data::scalar(0_u32), Data::scalar(0_i32));
}
