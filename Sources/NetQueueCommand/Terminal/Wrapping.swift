import NetQueueCore

extension String {
    /// The text broken at spaces into lines that fit. A word that is too long is broken where it must be.
    func wrapped(to limit: Int) -> [String] {
        let limit = Swift.max(limit, 2)
        var lines: [String] = []
        var current = ""
        for var word in printable.split(separator: " ") {
            if !current.isEmpty, current.columns + 1 + word.columns > limit {
                lines.append(current)
                current = ""
            }
            while word.columns > limit {
                let piece = word.prefix(Swift.max(1, word.prefix(columns: limit).count))
                lines.append(String(piece))
                word = word[piece.endIndex...]
            }
            current += (current.isEmpty ? "" : " ") + word
        }
        return current.isEmpty ? lines : lines + [current]
    }

    /// The text as wrapped lines in one style.
    func lines(width: Int, _ style: Style = .plain) -> [Line] { wrapped(to: width).map { Line($0, style) } }

    /// A shell command on lines that fit, broken with backslashes before its options and never within quotes.
    func foldedAsCommand(to limit: Int) -> [String] {
        if columns <= limit { return [self] }
        var pieces = [""]
        var (isQuoted, isEscaped) = (false, false)
        for index in indices {
            let character = self[index]
            if !isQuoted, !isEscaped, self[index...].hasPrefix(" --") { pieces.append("") }
            if character == "'", !isEscaped { isQuoted.toggle() }
            isEscaped = character == "\\" && !isQuoted && !isEscaped
            pieces[pieces.count - 1].append(character)
        }
        return pieces.dropFirst().reduce(into: [pieces[0]]) { lines, piece in
            let fits = lines[lines.count - 1].columns + piece.columns + 2 <= limit
            lines[lines.count - 1] += fits ? piece : " \\"
            if !fits { lines.append(" " + piece) }
        }
    }
}
