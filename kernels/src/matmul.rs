//! Products of row-major float32 matrices, by rten-gemm, which picks its kernel at run time.

use rten_gemm::{BiasVector, GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix};
use rten_tensor::{Matrix, MatrixLayout, MatrixMut};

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

/// `output = wideᵀ · narrow`, where both have `rows` rows.
pub fn sum_of_outer_products(output: &mut Vec<f32>, wide: &[f32], narrow: &[f32], rows: usize) {
    let (wide, narrow) = (matrix(wide, wide.len() / rows), matrix(narrow, narrow.len() / rows));
    // A transposed operand is repacked one number at a time, so it had better be the narrow one.
    let mut transposed = vec![0.0; narrow.cols() * wide.cols()];
    multiply(
        &mut transposed,
        narrow.transposed(),
        GemmInputB::Unpacked(wide),
        GemmOptions::default(),
    );
    output.resize(transposed.len(), 0.0);
    MatrixMut::from_data([wide.cols(), narrow.cols()], &mut output[..])
        .copy_from(&matrix(&transposed, wide.cols()).transposed());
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
