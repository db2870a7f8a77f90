import FoundationEssentials

extension Client {
    /// A shell command that sends the request as its parts build it, before middleware, cookies and credentials.
    public func curlCommand(for endpoint: some Endpoint, revealingSecrets: Bool = false) async throws -> String {
        let prepared = try PreparedRequest(endpoint, over: settings)
        var request = try await prepared.raw()
        if let path = prepared.settings.body?.filePath, request.body.data == nil {
            return request.curlCommand(revealingSecrets: revealingSecrets) + " < " + path.shellWord
        }
        if request.body.isReplayable, let length = request.body.length, length <= 1 << 20 {
            request.body = RawBody(try await request.body.collect(upTo: length))
        }
        return request.curlCommand(revealingSecrets: revealingSecrets)
    }
}

extension RawRequest {
    /// A command, for any POSIX shell, that sends the same bytes. A body that is not in memory is read from its input.
    ///
    /// Unless asked, it hides query values, all but the harmless headers, and JSON and form fields named like secrets.
    public func curlCommand(revealingSecrets: Bool = false) -> String {
        var words = ["curl", "--globoff", "--path-as-is"]
        if method == .head {
            words.append("--head")
        } else if method != .get || body.length != 0 {
            words += ["-X", method.rawValue.shellWord]
        }
        words.append((revealingSecrets ? url.description : url.description.maskingQuery).shellWord)
        for header in headers {
            let shown = revealingSecrets ? header : header.masked
            // "Name:" would tell curl to leave the header out.
            words += ["-H", (shown.value.isEmpty ? "\(shown.name);" : "\(shown.name): \(shown.value)").shellWord]
        }
        guard body.length != 0 else { return words.joined(separator: " ") }
        if !headers.contains(.contentType) { words += ["-H", "Content-Type:"] }

        let data = body.data.map { revealingSecrets ? $0 : $0.maskingFields(type: headers[.contentType]) }
        if let data, data.fitsInOneArgument { return (words + ["--data-raw", data.shellWord]).joined(separator: " ") }
        let source = data.map { ["printf", $0.printfFormat, "|"] } ?? []
        return (source + words + ["--data-binary", "@-"]).joined(separator: " ")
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
            return isPlain ? String(Unicode.Scalar(byte)) : "\\" + String(Int(byte) + 0o1000, radix: 8).dropFirst()
        }
        return "'\(escaped.joined())'"
    }
}
