import FoundationEssentials
import NetQueueCore

/// Makes a body safe for a terminal, piece by piece. Newlines and tabs stay; other controls are written out.
struct BodyFilter {
    private let isUnicode: Bool
    /// The end of the last piece, which the next may complete: part of a character, or the CR of CR LF.
    private var pending: [UInt8] = []
    private var isAtLineStart = true

    init(isUnicode: Bool) { self.isUnicode = isUnicode }

    mutating func pass(_ piece: Data) -> Data {
        let bytes = pending + piece
        let lead = bytes.suffix(3).lastIndex { $0 & 0xC0 != 0x80 }
        let isUnfinished = lead.map { bytes[$0] == 13 || (~bytes[$0]).leadingZeroBitCount > bytes.count - $0 } ?? false
        let end = isUnfinished ? lead ?? bytes.count : bytes.count
        pending = Array(bytes[end...])
        return shown(bytes[..<end])
    }

    /// What was held back, and a newline if the prompt would otherwise follow the body on its line.
    mutating func finish() -> Data {
        let rest = shown(pending[...])
        return isAtLineStart ? rest : rest + Data("\n".utf8)
    }

    private mutating func shown(_ bytes: ArraySlice<UInt8>) -> Data {
        if let last = bytes.last { isAtLineStart = last == 10 }
        let lines = String(decoding: bytes, as: UTF8.self).fields(separatedBy: "\n")
        let text = lines.enumerated().map { index, line in
            let endsInCRLF = index < lines.count - 1 && line.utf8.last == 13
            let content = endsInCRLF ? String(line.unicodeScalars.dropLast()) : line
            return content.fields(separatedBy: "\t").map(\.printable).joined(separator: "\t")
        }.joined(separator: "\n")
        return Data((isUnicode ? text : text.inASCII).utf8)
    }
}

extension String {
    /// JSON with the same meaning, in which whatever a terminal would act on or could not show is a `\u` escape.
    func asSafeJSON(isUnicode: Bool) -> String {
        unicodeScalars.map { scalar in
            let isSafe = scalar == "\n" || (!scalar.isControl && (isUnicode || scalar.isASCII))
            if isSafe { return String(scalar) }
            return scalar.utf16.map { "\\u" + String(Int($0) + 0x10000, radix: 16).dropFirst() }.joined()
        }.joined()
    }
}
