//! Text that fits the terminal, with colour where there is one.

use console::{Color, Term};
use unicode_width::UnicodeWidthStr;

use super::style::Style;

/// The longest line, and the width of output that goes to a file or a pipe.
const WIDEST: usize = 120;
/// A last column with less room than this starts on a line of its own.
const NARROWEST: usize = 30;
const GAP: &str = "  ";

#[derive(Clone, Copy)]
pub(crate) struct Screen {
    width: usize,
    colour: bool,
}

impl Screen {
    pub(crate) fn of_stdout() -> Self {
        let columns = Term::stdout().size_checked().map(|(_, columns)| usize::from(columns));
        let width = columns.unwrap_or(WIDEST).clamp(NARROWEST, WIDEST);
        Self { width, colour: console::colors_enabled() }
    }

    /// Wrapped, with every line after `indent`.
    pub(crate) fn paragraph(self, indent: &str, text: &str) -> String {
        let lines = wrap(&Style::Text.escape(text), self.width - indent.len());
        lines.iter().map(|line| format!("{indent}{line}\n")).collect()
    }

    /// Each row as one or more lines, in columns. The last column is wrapped, and the others never.
    pub(super) fn rows(self, indent: &str, rows: &[Vec<String>]) -> Vec<String> {
        let escape = |row: &Vec<String>| row.iter().map(|cell| Style::Text.escape(cell)).collect();
        let rows: Vec<Vec<String>> = rows.iter().map(escape).collect();
        let fixed = rows.first().map_or(0, |row| row.len().saturating_sub(1));
        let widest = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
        let widths = Vec::from_iter((0..fixed).map(widest));
        let start = indent.len() + widths.iter().map(|width| width + GAP.len()).sum::<usize>();
        let room = self.width.saturating_sub(start);

        let line = |row: &Vec<String>| {
            let mut text = indent.to_owned();
            for (cell, width) in row.iter().zip(&widths) {
                text += &format!("{}{}{GAP}", self.paint(cell), " ".repeat(width - cell.width()));
            }
            let last = row.last().map_or("", String::as_str);
            if last.width() > room && room < NARROWEST {
                return format!("{}\n{}", text.trim_end(), self.paragraph("    ", last));
            }
            text += &wrap(last, room).join(&format!("\n{}", " ".repeat(start)));
            format!("{}\n", text.trim_end())
        };
        rows.iter().map(line).collect()
    }

    pub(super) fn table(self, header: &[&str], rows: Vec<Vec<String>>) -> String {
        let header = header.iter().map(ToString::to_string).collect();
        self.rows("", &[vec![header], rows].concat()).concat()
    }

    /// Colours the words that give a decision or a state.
    fn paint(self, word: &str) -> String {
        let colour = match word {
            "STOP" | "fail" | "regression" | "firing" | "silent" | "failing" | "failed" => {
                Color::Red
            }
            "WAIT" | "wait" | "inconclusive" => Color::Yellow,
            "GO" | "pass" | "improvement" => Color::Green,
            _ => return word.into(),
        };
        console::style(word).fg(colour).bold().force_styling(self.colour).to_string()
    }
}

/// Breaks only at spaces, so that a name or a command's flag can be copied whole.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let options = textwrap::Options::new(width)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::wrap(text, options).into_iter().map(Into::into).collect()
}

#[cfg(test)]
impl Screen {
    pub(super) const PIPE: Self = Self { width: WIDEST, colour: false };
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(cells: &[&str]) -> Vec<Vec<String>> {
        vec![cells.iter().map(ToString::to_string).collect()]
    }

    #[test]
    fn the_last_column_wraps_under_itself() {
        let screen = Screen { width: 40, colour: false };
        let rows =
            screen.rows("", &row(&["fail", "Mean latency is up on sim-i3.xlarge and more."]));
        assert_eq!(rows, ["fail  Mean latency is up on\n      sim-i3.xlarge and more.\n"]);
    }

    #[test]
    fn a_narrow_terminal_gets_the_last_column_below() {
        let screen = Screen { width: 30, colour: false };
        let rows = screen.rows("", &row(&["wait", "replication", "db-7 is 4 minutes behind."]));
        assert_eq!(rows, ["wait  replication\n    db-7 is 4 minutes behind.\n"]);
    }

    #[test]
    fn only_our_own_colours_reach_a_terminal() {
        let screen = Screen { width: 80, colour: true };
        let rows = screen.rows("", &row(&["fail", "a\x1b[2J"]));
        assert_eq!(rows, ["\x1b[31m\x1b[1mfail\x1b[0m  a\u{fffd}[2J\n"]);
    }
}
