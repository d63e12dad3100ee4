//! Text from outside, such as a trace or a URL, as the content of HTML or XML.

use maud::{Markup, Render, html};

use crate::util::text::printable;

/// One line of text in an element or an attribute.
///
/// maud escapes every string, but it lets through control characters, which XML forbids, and
/// characters that reorder the text around them. This replaces both, and escapes `'` as well.
pub(crate) struct Text<T>(pub T);

impl<T: AsRef<str>> Render for Text<T> {
    fn render_to(&self, buffer: &mut String) {
        let escaped = printable(self.0.as_ref()).render().into_string();
        buffer.push_str(&escaped.replace('\'', "&#39;"));
    }
}

/// Like [`Text`], but keeps line breaks.
pub(crate) fn multiline(text: &str) -> Markup {
    html! {
        @for (index, line) in text.lines().enumerate() {
            @if index > 0 { "\n" }
            (Text(line))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_is_escaped_and_characters_that_xml_forbids_are_replaced() {
        let text = "<a b='c'>&\"\r\n\0\u{202e}\u{ffff}";
        let [first, second] = ["&lt;a b=&#39;c&#39;&gt;&amp;&quot;", "\u{fffd}\u{fffd}\u{fffd}"];
        assert_eq!(Text(text).render().into_string(), format!("{first}  {second}"));
        assert_eq!(multiline(text).into_string(), format!("{first}\n{second}"));
    }
}
