//! Two-way fixed effects: splits a table with missing cells into an effect for each row (a host)
//! and one for each column (a block of time).

/// The solver stops when the squared residual is this share of the squared input.
const CONVERGED: f64 = 1e-16;

/// It also stops at a direction with this little curvature. Such directions exist because the
/// effects are determined only up to a constant.
const FLAT: f64 = 1e-12;

/// Which columns each row has a number in, and how much each of those cells weighs.
#[derive(Clone)]
pub(super) struct TwoWayLayout {
    /// Pairs of column and weight.
    rows: Vec<Vec<(usize, f64)>>,
    row_weights: Vec<f64>,
    /// The total weight of each column. With equal weights, that is how many rows have it.
    pub(super) column_weights: Vec<f64>,
    /// Columns that no chain of rows connects are in different groups, and cannot be compared.
    groups: Vec<usize>,
}

#[derive(Clone)]
pub(super) struct FixedEffects {
    pub(super) rows: Vec<f64>,
    pub(super) columns: Vec<f64>,
}

impl TwoWayLayout {
    /// Takes each row as pairs of column and value.
    pub(super) fn fit(table: &[Vec<(usize, f64)>], columns: usize) -> (Self, FixedEffects) {
        Self::fit_weighted(table, columns, |_, _| 1.0)
    }

    /// The same, with a positive weight for each row and column.
    pub(super) fn fit_weighted(
        table: &[Vec<(usize, f64)>],
        columns: usize,
        weight: impl Fn(usize, usize) -> f64,
    ) -> (Self, FixedEffects) {
        let map = |cell: &dyn Fn(f64, f64) -> f64| -> Vec<Vec<_>> {
            let row = |(at, row): (usize, &Vec<(usize, f64)>)| {
                row.iter()
                    .map(|&(column, value)| (column, cell(weight(at, column), value)))
                    .collect()
            };
            table.iter().enumerate().map(row).collect()
        };
        let (rows, weighted) = (map(&|weight, _| weight), map(&|weight, value| weight * value));
        let row_weights = rows.iter().map(|row| row.iter().map(|cell| cell.1).sum()).collect();
        let mut layout = Self {
            rows,
            row_weights,
            column_weights: vec![0.0; columns],
            groups: (0..columns).collect(),
        };
        for row in &layout.rows {
            for &(column, weight) in row {
                layout.column_weights[column] += weight;
                let (keep, merge) = (layout.groups[row[0].0], layout.groups[column]);
                if keep != merge {
                    layout
                        .groups
                        .iter_mut()
                        .filter(|group| **group == merge)
                        .for_each(|group| *group = keep);
                }
            }
        }
        let effects = layout.project(&weighted);
        (layout, effects)
    }

    /// Whether the fit predicts a value for this row and column.
    pub(super) fn predicts(&self, row: usize, column: usize) -> bool {
        self.rows[row].first().is_some_and(|own| self.groups[own.0] == self.groups[column])
    }

    /// The effects whose weighted fitted values have the same row and column sums as `table`.
    ///
    /// For weighted observations this is the least-squares fit. For weights on predictions, it gives
    /// the weight with which each observation enters their sum, once multiplied by the cell's own.
    pub(super) fn project(&self, table: &[Vec<(usize, f64)>]) -> FixedEffects {
        let mut column_sums = vec![0.0; self.column_weights.len()];
        table.iter().flatten().for_each(|&(column, value)| column_sums[column] += value);
        let row_sums: Vec<_> =
            table.iter().map(|row| row.iter().map(|cell| cell.1).sum()).collect();
        self.solve(&row_sums, column_sums)
    }

    /// Eliminates the rows, then solves for the columns by conjugate gradients.
    pub(super) fn solve(&self, row_sums: &[f64], mut residual: Vec<f64>) -> FixedEffects {
        let scale = dot(&residual, &residual) + dot(row_sums, row_sums);
        for ((row, total), sum) in self.rows.iter().zip(&self.row_weights).zip(row_sums) {
            row.iter().for_each(|&(column, weight)| residual[column] -= weight * sum / total);
        }
        let scaled = |residual: &[f64]| -> Vec<f64> {
            let scale = |(left, total): (&f64, &f64)| if *total > 0.0 { left / total } else { 0.0 };
            residual.iter().zip(&self.column_weights).map(scale).collect()
        };
        let mut columns = vec![0.0; residual.len()];
        let mut direction = scaled(&residual);
        let mut size = dot(&residual, &direction);
        for _ in 0..columns.len() {
            if size <= CONVERGED * scale {
                break;
            }
            let image = self.apply(&direction);
            let curvature = dot(&direction, &image);
            if curvature <= FLAT * size {
                break;
            }
            for at in 0..columns.len() {
                columns[at] += size / curvature * direction[at];
                residual[at] -= size / curvature * image[at];
            }
            let next = scaled(&residual);
            let previous = std::mem::replace(&mut size, dot(&residual, &next));
            direction
                .iter_mut()
                .zip(next)
                .for_each(|(old, new)| *old = new + size / previous * *old);
        }
        let level = |(row, sum): (usize, &f64)| match self.rows[row].is_empty() {
            true => 0.0,
            false => sum / self.row_weights[row] - self.row_mean(row, &columns),
        };
        FixedEffects { rows: row_sums.iter().enumerate().map(level).collect(), columns }
    }

    fn apply(&self, columns: &[f64]) -> Vec<f64> {
        let mut image: Vec<_> =
            columns.iter().zip(&self.column_weights).map(|(a, b)| a * b).collect();
        for (at, row) in self.rows.iter().enumerate() {
            let mean = self.row_mean(at, columns);
            row.iter().for_each(|&(column, weight)| image[column] -= weight * mean);
        }
        image
    }

    fn row_mean(&self, row: usize, columns: &[f64]) -> f64 {
        let sum: f64 =
            self.rows[row].iter().map(|&(column, weight)| weight * columns[column]).sum();
        sum / self.row_weights[row]
    }
}

impl FixedEffects {
    pub(super) fn at(&self, row: usize, column: usize) -> f64 {
        self.rows[row] + self.columns[column]
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

#[cfg(test)]
mod tests {
    use super::TwoWayLayout;

    #[test]
    fn a_hole_is_predicted_through_a_chain_of_rows() {
        let table = [vec![(0, 1.0), (1, 3.0)], vec![(1, 13.0), (2, 17.0)], vec![(3, 5.0)]];
        let (layout, effects) = TwoWayLayout::fit(&table, 4);
        assert!(layout.predicts(0, 2));
        assert!((effects.at(0, 2) - 7.0).abs() < 1e-6);
        assert!(!layout.predicts(0, 3));
    }
}
