import FoundationEssentials

/// Renders a request as a curl command line that suppresses curl's default headers. The caller masks any secrets.
package struct CurlCommand {
    package enum Body {
        case bytes(Data)
        /// Read from standard input, optionally piped from another command.
        case input(from: String?)
    }

    private var inputCommand: String?
    /// Each element is an option with its value, so that wrapping never separates the two.
    private var arguments: [String]

    package init(_ method: HTTPMethod, _ url: String, headers: [Header], body: Body) {
        let hasBody = if case .bytes(let data) = body { !data.isEmpty && method != .head } else { method != .head }
        var words = ["curl"]
        if method == .head {
            words.append("--head")
        } else if method != .get || hasBody {
            words += ["-X", method.rawValue.shellWord]
        }
        if url.utf8.contains(where: "[]{}".utf8.contains) { words.append("--globoff") }
        if url.utf8.contains("/.".utf8) { words.append("--path-as-is") }
        arguments = [(words + [url.shellWord]).joined(separator: " ")]

        // To curl, "Name;" is an empty header, and "Name:" is one to leave out.
        let explicit = headers.filter { $0.name != .contentLength && $0.name != .transferEncoding }
            .map { $0.value.trimmed.isEmpty ? "\($0.name);" : "\($0.name): \($0.value)" }
        let curlDefaults: [Header.Name] = [.accept, .userAgent] + (hasBody ? [.contentType] : [])
        let suppressed = curlDefaults.filter { name in !headers.contains { $0.name == name } }.map { "\($0):" }
        arguments += (explicit + suppressed).map { "-H " + $0.shellWord }
        if hasBody { add(body) }
    }

    package func text(wrapped: Bool) -> String {
        (inputCommand.map { $0 + " | " } ?? "") + arguments.joined(separator: wrapped ? " \\\n  " : " ")
    }

    private mutating func add(_ body: Body) {
        switch body {
        case .bytes(let data) where data.fitsInOneArgument: return arguments.append("--data-raw " + data.shellWord)
        case .bytes(let data): inputCommand = "printf " + data.printfFormat
        case .input(let command): inputCommand = command
        }
        arguments.append("--data-binary @-")
    }
}

extension Data {
    /// Linux allows an argument 128 KiB, and not every shell can quote a control character.
    fileprivate var fitsInOneArgument: Bool {
        count < 100_000 && String(validating: self, as: UTF8.self)?.unicodeScalars.contains(where: \.isControl) == false
    }

    /// A quoted format from which `printf` writes exactly these bytes, NUL included.
    fileprivate var printfFormat: String {
        let escaped = enumerated().map { offset, byte in
            if byte == UInt8(ascii: "\n") { return "\\n" }
            let isOption = offset == 0 && byte == UInt8(ascii: "-")
            let isPlain = (0x20..<0x7F).contains(byte) && !"'\\%".utf8.contains(byte) && !isOption
            return isPlain ? String(Unicode.Scalar(byte)) : byte.octalEscape
        }
        return "'\(escaped.joined())'"
    }
}
