//! Products of row-major float32 matrices, by rten-gemm, which picks its kernel at run time.

use rten_gemm::{BiasVector, GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix};
use rten_tensor::Matrix;

thread_local! {
    static GEMM: GemmExecutor = GemmExecutor::new();
}

/// A right-hand side in the kernel's own layout. With the few rows of one step, repacking the
/// weights would cost as much as multiplying by them.
pub struct Packed(PackedBMatrix<f32>);

impl Packed {
    pub fn new(values: &[f32], columns: usize) -> Self {
        Self(GEMM.with(|gemm| gemm.prepack_b(matrix(values, columns))))
    }

    /// `columns` is the width of `values` as they are stored.
    pub fn transposed(values: &[f32], columns: usize) -> Self {
        Self(GEMM.with(|gemm| gemm.prepack_b(matrix(values, columns).transposed())))
    }
}

/// What a product is added to.
pub enum Start<'a> {
    Zero,
    Existing,
    /// The same for every row.
    Bias(&'a [f32]),
}

/// `output = start + left · right`
pub fn product(output: &mut [f32], start: Start, left: &[f32], right: &Packed) {
    let options = match start {
        Start::Zero => GemmOptions::default(),
        Start::Existing => GemmOptions { beta: 1.0, ..Default::default() },
        Start::Bias(bias) => {
            GemmOptions { bias: Some(BiasVector::Row(bias)), ..Default::default() }
        }
    };
    let right = GemmInputB::Packed(&right.0);
    multiply(output, matrix(left, right.rows()), right, options);
}

/// `output = leftᵀ · right`, where both have `rows` rows.
pub fn sum_of_outer_products(output: &mut Vec<f32>, left: &[f32], right: &[f32], rows: usize) {
    let (left_width, right_width) = (left.len() / rows, right.len() / rows);
    output.resize(left_width * right_width, 0.0);
    let right = GemmInputB::Unpacked(matrix(right, right_width));
    multiply(output, matrix(left, left_width).transposed(), right, GemmOptions::default());
}

fn multiply(
    output: &mut [f32],
    left: Matrix,
    right: GemmInputB<f32>,
    options: GemmOptions<f32, f32, f32>,
) {
    GEMM.with(|gemm| gemm.gemm(output, GemmInputA::Unpacked(left), right, options))
        .expect("the shapes agree");
}

fn matrix(values: &[f32], columns: usize) -> Matrix<'_> {
    Matrix::from_data([values.len() / columns, columns], values)
}
