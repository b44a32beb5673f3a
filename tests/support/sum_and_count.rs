//! An aggregate whose input, accumulator and output are three different types.

#[derive(Clone, Copy)]
pub struct SumAndCount;

impl siltstone::Aggregate for SumAndCount {
    type Input = i64;
    type Accumulator = (i64, u32);
    type Output = [i64; 2];

    fn create(&self) -> (i64, u32) {
        (0, 0)
    }

    fn add(&self, accumulator: &mut (i64, u32), input: i64) {
        *accumulator = self.merge(*accumulator, (input, 1));
    }

    fn merge(&self, first: (i64, u32), second: (i64, u32)) -> (i64, u32) {
        (first.0.wrapping_add(second.0), first.1 + second.1)
    }

    fn result(&self, (sum, count): (i64, u32)) -> [i64; 2] {
        [sum, count.into()]
    }
}
