import FoundationEssentials

/// What the library keeps with a job, in its `label` and `userInfo`.
enum JobTag {
    /// The digit is the version of both.
    private static let format = "swift1"
    /// It travels to the daemon in a header, and must leave room for the others.
    private static let sizeLimit = 24 << 10

    /// Each field ends with a slash, so the label without a kind is a prefix of all those of the same client.
    static func label(client: String, kind: String? = nil) -> String {
        ([format, client] + [kind].compactMap { $0 }).map { $0.utf8.percentEncoded() + "/" }.joined()
    }

    static func userInfo(for endpoint: some DurableEndpoint) throws -> String {
        // Our own writer escapes every control character, as a header needs.
        let text = try JSON(parsing: JSONEncoder().encode(endpoint)).description
        guard text.utf8.count <= sizeLimit else {
            throw InputError("the endpoint's JSON is over the limit of \(sizeLimit.asByteSize) for a DurableEndpoint")
        }
        return text
    }

    static func endpoint<Operation: DurableEndpoint>(_ type: Operation.Type, of job: JobStatus) throws -> Operation {
        do {
            return try JSONDecoder().decode(type, from: Data((job.userInfo ?? "").utf8))
        } catch let error as DecodingError {
            throw RequestError(.decoding, "cannot read the job \(job.id) as \(type): \(error.summary(under: ""))")
        }
    }
}
