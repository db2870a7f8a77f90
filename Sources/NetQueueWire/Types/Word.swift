/// A word from a set that a later daemon may add to, and that an app built today must still be able to read.
package struct Word<Known: RawRepresentable<String>>: Codable, Hashable, Sendable {
    package let rawValue: String

    package init(_ known: Known) { rawValue = known.rawValue }
    package init(from decoder: any Decoder) throws { rawValue = try String(from: decoder) }
    package func encode(to encoder: any Encoder) throws { try rawValue.encode(to: encoder) }

    /// Nil for a word that this release does not know.
    package var known: Known? { Known(rawValue: rawValue) }
}
