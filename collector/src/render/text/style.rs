//! Tables and lists for a terminal or for Markdown. Users' text stays text in both.

use unicode_width::UnicodeWidthStr;

/// What the output is read in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    Text,
    Markdown,
}

impl Style {
    /// Makes text inert: no control characters, no reordering marks and no markup.
    pub(super) fn escape(self, text: &str) -> String {
        let mut out = String::with_capacity(text.len());
        let mut previous = ' ';
        let mut letters = text.chars().peekable();
        while let Some(letter) = letters.next() {
            let in_word =
                previous.is_alphanumeric() && letters.peek().is_some_and(|c| c.is_alphanumeric());
            let markup = "\\`*[]<>|&~#!$".contains(letter) || letter == '_' && !in_word;
            if letter.is_control()
                || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
            {
                out.push(char::REPLACEMENT_CHARACTER);
            } else if self == Self::Markdown && markup {
                out.extend(['\\', letter]);
            } else {
                out.push(letter);
            }
            previous = letter;
        }
        out
    }

    pub(super) fn heading(self, text: &str) -> String {
        let mark = if self == Self::Markdown { "### " } else { "" };
        format!("{mark}{}\n", self.escape(text))
    }

    pub(crate) fn list(self, title: &str, items: &[String]) -> String {
        let (title, bullet) = match self {
            Self::Text => (format!("{}\n", self.escape(title)), "  "),
            Self::Markdown => (format!("**{}**\n\n", self.escape(title.trim())), "- "),
        };
        items.iter().fold(title, |out, item| out + bullet + &self.escape(item) + "\n")
    }

    pub(super) fn table<const N: usize>(self, header: [&str; N], rows: &[[String; N]]) -> String {
        let mut lines = vec![header.map(|cell| self.escape(cell))];
        lines.extend(rows.iter().map(|row| row.each_ref().map(|cell| self.escape(cell))));
        if self == Self::Markdown {
            lines.insert(1, header.map(|_| "---".to_owned()));
            return lines.iter().map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
        }
        let width = |column: usize| lines.iter().map(|cells| cells[column].width()).max();
        let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
        let line = |cells: &[String; N]| {
            let padded = cells
                .iter()
                .zip(widths)
                .map(|(cell, width)| format!("{cell}{}  ", " ".repeat(width - cell.width())));
            padded.collect::<String>().trim_end().to_owned() + "\n"
        };
        lines.iter().map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Style;

    #[test]
    fn control_characters_never_reach_a_terminal() {
        assert_eq!(Style::Text.escape("a\x1b[2J\n\u{202e}"), "a\u{fffd}[2J\u{fffd}\u{fffd}");
    }

    #[test]
    fn markup_in_a_name_stays_text_in_markdown() {
        let table = Style::Markdown.table(["host"], &[["<b>d8s_v5</b> | _x_".to_owned()]]);
        assert_eq!(table, "| host |\n| --- |\n| \\<b\\>d8s_v5\\</b\\> \\| \\_x\\_ |\n");
    }

    #[test]
    fn text_columns_line_up() {
        let table = Style::Text.table(["a", "b"], &[["µ数".to_owned(), "1".to_owned()]]);
        assert_eq!(table, "a    b\nµ数  1\n");
    }
}
