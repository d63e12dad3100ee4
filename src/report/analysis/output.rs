//! What report evaluators give. The JSON form is that of Pydantic Evals' analyses.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One chart, table or number.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
pub struct Analysis {
    /// Its heading.
    pub title: String,
    /// What the reader should know about it.
    pub description: Option<String>,
    /// Its content.
    #[serde(flatten)]
    pub finding: Finding,
}

impl Analysis {
    /// An analysis with no description.
    pub fn new(title: impl Into<String>, finding: Finding) -> Self {
        Self { title: title.into(), description: None, finding }
    }

    /// One number, or `None` where it is undefined.
    pub fn scalar(title: impl Into<String>, value: Option<f64>) -> Self {
        Self::new(title, Finding::Scalar { value, unit: None })
    }

    /// Adds a sentence to the description.
    #[must_use]
    pub fn noting(mut self, note: Option<String>) -> Self {
        self.description = self.description.into_iter().chain(note).reduce(|a, b| a + " " + &b);
        self
    }
}

/// The content of an analysis.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Finding {
    /// One number.
    Scalar {
        /// `None` where it is undefined.
        value: Option<f64>,
        /// What it counts.
        unit: Option<String>,
    },
    /// Rows under named columns.
    Table {
        /// The headings.
        columns: Vec<String>,
        /// A value for each column.
        rows: Vec<Vec<Value>>,
    },
    /// How often each expected class was predicted as each.
    ConfusionMatrix {
        /// The classes, in code-point order.
        class_labels: Vec<String>,
        /// Counts, as `matrix[expected][predicted]`.
        matrix: Vec<Vec<u64>>,
    },
    /// Precision against recall.
    PrecisionRecall {
        /// Empty if there were no cases.
        curves: Vec<PrecisionRecallCurve>,
    },
    /// Lines on two axes.
    LinePlot {
        /// The horizontal axis.
        x_label: String,
        /// The vertical axis.
        y_label: String,
        /// Empty if the plot is undefined.
        curves: Vec<Curve>,
    },
}

/// One line of a plot.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
pub struct Curve {
    /// Its name in the legend.
    pub name: String,
    /// Its points, from left to right.
    pub points: Vec<Point>,
    /// Whether it is only there for reference.
    pub dashed: bool,
    /// Whether it stays level up to the next point.
    pub step: bool,
}

/// A point of a [`Curve`].
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, Serialize)]
#[allow(missing_docs)]
pub struct Point {
    pub x: f64,
    pub y: f64,
}

/// Precision and recall at each threshold of one score.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
pub struct PrecisionRecallCurve {
    /// The score.
    pub name: String,
    /// From the highest threshold down.
    pub points: Vec<PrecisionRecallPoint>,
    /// The area under the curve, over every threshold.
    pub auc: f64,
}

/// The precision and recall of predicting "positive" for scores of at least `threshold`.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, Serialize)]
#[allow(missing_docs)]
pub struct PrecisionRecallPoint {
    pub threshold: f64,
    pub precision: f64,
    pub recall: f64,
}
