import FoundationEssentials

extension Client {
    /// A shell command that sends the request as its parts build it, before middleware, cookies and credentials.
    public func curlCommand(for endpoint: some Endpoint, revealingSecrets: Bool = false) async throws -> String {
        let prepared = try PreparedRequest(endpoint, over: settings)
        var request = try await prepared.rawWithPlaceholders()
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
        let data = body.data.map { revealingSecrets ? $0 : $0.maskingFields(type: headers[.contentType]) }
        return CurlCommand(
            method, revealingSecrets ? url.description : url.description.maskingQuery,
            headers: headers.map { revealingSecrets ? $0 : $0.masked },
            body: data.map { .bytes($0) } ?? .input(from: nil)
        ).text(wrapped: false)
    }
}

extension Data {
    /// Masks the JSON, multipart or form fields whose names suggest a secret. A body without any is unchanged.
    fileprivate func maskingFields(type: String?) -> Data {
        if let json = try? JSON(parsing: self) {
            let masked = json.maskingFields
            return masked == json ? self : masked.encoded()
        }
        if let boundary = type?.parameter("boundary") { return maskingParts(boundary: boundary) }
        guard type?.lowercased().hasPrefix(MediaType.form.rawValue) == true,
            let form = String(validating: self, as: UTF8.self)
        else { return self }
        let fields = form.fields(separatedBy: "&").map { field in
            field.cut(at: "=").flatMap { $0.before.suggestsSecret ? "\($0.before)=\(Header.mask)" : nil } ?? field
        }
        return Data(fields.joined(separator: "&").utf8)
    }

    private func maskingParts(boundary: String) -> Data {
        let delimiter = Array("\r\n--\(boundary)".utf8)
        let parts = Array(self).split(separator: delimiter, omittingEmptySubsequences: false).map { part in
            guard let gap = part.firstRange(of: Array("\r\n\r\n".utf8)),
                String(decoding: part[..<gap.lowerBound], as: UTF8.self).parameter("name")?.suggestsSecret == true
            else { return Array(part) }
            return part[..<gap.upperBound] + Array(Header.mask.utf8)
        }
        return Data(parts.joined(separator: delimiter))
    }
}

extension JSON {
    fileprivate var maskingFields: JSON {
        if let array { return .array(array.map(\.maskingFields)) }
        guard var members = object else { return self }
        for (name, value) in members {
            members[name] = name.suggestsSecret ? .string(Header.mask) : value.maskingFields
        }
        return .object(members)
    }
}

extension String {
    fileprivate var suggestsSecret: Bool {
        let name = lowercased()
        return ["passw", "passphrase", "secret", "token", "credential", "authorization"].contains { name.contains($0) }
            || name.hasSuffix("key") || ["pass", "pwd", "pin", "otp", "cvv", "cvc"].contains(name)
    }
}
