import FoundationEssentials

/// Incrementally converts a text file from UTF-8 or UTF-16, as its byte order mark says, to UTF-8 without the mark.
///
/// `String(data:encoding:)` cannot decode in pieces, and silently drops the odd last byte of truncated UTF-16.
package struct TextDecoder {
    private enum Encoding {
        case utf8
        case utf16(bigEndian: Bool)
    }

    private var encoding: Encoding?
    private var pending = Data()

    package init() {}

    /// Decodes a whole file. Line endings are left as they are.
    package static func text(of file: Data) throws(InputError) -> String {
        var decoder = TextDecoder()
        let bytes = try decoder.decode(file, isLast: true)
        if let text = String(validating: bytes, as: UTF8.self) { return text }
        let lines = bytes.split(separator: UInt8(ascii: "\n"), omittingEmptySubsequences: false)
        let number = (lines.firstIndex { String(validating: $0, as: UTF8.self) == nil } ?? 0) + 1
        throw InputError("line \(number) is not UTF-8 text; save the file as UTF-8")
    }

    /// Returns the UTF-8 for as much of the file as can be decoded so far.
    package mutating func decode(_ piece: Data, isLast: Bool) throws(InputError) -> Data {
        pending.append(piece)
        if encoding == nil, pending.count >= 3 || isLast { detectEncoding() }
        switch encoding {
        case nil:
            return Data()
        case .utf8:
            return exchange(&pending, with: Data())
        case .utf16(let bigEndian):
            let bytes = [UInt8](pending)
            var units = stride(from: 0, to: bytes.count - 1, by: 2).map {
                UInt16(bytes[bigEndian ? $0 : $0 + 1]) << 8 | UInt16(bytes[bigEndian ? $0 + 1 : $0])
            }
            if !isLast, let last = units.last, UTF16.isLeadSurrogate(last) { units.removeLast() }
            pending = Data(bytes.dropFirst(units.count * 2))
            guard let text = String(validating: units, as: UTF16.self), !isLast || pending.isEmpty else {
                throw InputError("the file starts as UTF-16 but is not valid UTF-16; save it as UTF-8")
            }
            return Data(text.utf8)
        }
    }

    private mutating func detectEncoding() {
        let marks: [([UInt8], Encoding)] = [
            ([0xEF, 0xBB, 0xBF], .utf8), ([0xFF, 0xFE], .utf16(bigEndian: false)),
            ([0xFE, 0xFF], .utf16(bigEndian: true)),
        ]
        let (mark, found) = marks.first { pending.starts(with: $0.0) } ?? ([], .utf8)
        encoding = found
        pending = Data(pending.dropFirst(mark.count))
    }
}
