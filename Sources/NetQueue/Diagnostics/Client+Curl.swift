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
        let data = body.data.map { revealingSecrets ? $0 : $0.maskingFields(type: headers[.contentType]) }
        return CurlCommand(
            method, revealingSecrets ? url.description : url.description.maskingQuery,
            headers: headers.map { revealingSecrets ? $0 : $0.masked },
            body: data.map { .bytes($0) } ?? .input(from: nil)
        ).text(wrapped: false)
    }
}
