import FoundationEssentials

/// Finds the text of an element in the small, flat XML documents with which S3 answers.
///
/// It is not a parser. Foundation's is in `FoundationXML`, which would link ICU and libxml2 into every app.
package struct XMLText {
    private static let entities = ["amp": "&", "lt": "<", "gt": ">", "quot": "\"", "apos": "'"]

    /// The document, cut before each tag. So a piece is a tag without its `<`, and the text that follows it.
    private let pieces: [String]

    package init(_ document: Data) {
        pieces = Array(String(decoding: document, as: UTF8.self).fields(separatedBy: "<").dropFirst())
    }

    /// Whether the document has an element of this name.
    package func contains(_ name: String) -> Bool { self[name] != nil }

    /// The text of the first element of this name, up to its first child.
    package subscript(name: String) -> String? {
        for piece in pieces where piece.hasBytePrefix(name) {
            guard let (tag, text) = piece.cut(at: ">"),
                tag.utf8.prefix(while: { !$0.isWhitespace }).elementsEqual(name.utf8)
            else { continue }
            return Self.unescaped(text.trimmed)
        }
        return nil
    }

    /// The text as the content of an element.
    package static func escaped(_ text: String) -> String {
        [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;")].reduce(text) { text, pair in
            text.fields(separatedBy: pair.0).joined(separator: pair.1)
        }
    }

    private static func unescaped(_ text: String) -> String {
        let fields = text.fields(separatedBy: "&")
        let rest = fields.dropFirst().map { field in
            guard let (name, after) = field.cut(at: ";"), let character = character(named: name) else {
                return "&" + field
            }
            return character + after
        }
        return (fields.prefix(1) + rest).joined()
    }

    private static func character(named name: String) -> String? {
        guard name.hasPrefix("#") else { return entities[name] }
        let number = name.hasPrefix("#x") ? UInt32(name.dropFirst(2), radix: 16) : UInt32(name.dropFirst())
        return number.flatMap(Unicode.Scalar.init).map(String.init)
    }
}
