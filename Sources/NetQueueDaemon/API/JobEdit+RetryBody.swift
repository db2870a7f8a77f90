import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

extension JobEdit {
    /// Reads the optional body of a retry.
    init(retryBody body: Data) throws {
        self.init()
        if body.trimmed.isEmpty { return }
        guard let fields = (try? JSON(parsing: body))?.object,
            let given = try? WireCoding.decode(RetryBody.self, from: body),
            fields.keys.allSatisfy(["url", "headers", "credential", "new_key"].contains)
        else { throw InputError("the body must be a JSON object with any of url, headers, credential and new_key") }

        renewsKey = given.newKey ?? false
        if let url = given.url {
            let hasPath = url.fields(separatedBy: "/").count > (url.contains("://") ? 3 : 1) || url.contains("?")
            let target = hasPath ? try JobTarget(parsing: url) : nil
            (base, path) = (try target?.base ?? JobTarget.Base(parsing: url), target?.path)
        }
        for pair in given.headers ?? [] {
            switch pair.count {
            case 1: removedHeaders.append(Header.Name(pair[0]))
            case 2: headers.append(Header(Header.Name(pair[0]), pair[1]))
            default: throw InputError("each header must be a name and a value, or a name alone to remove it")
            }
        }
        if let name = given.credential {
            var options = JobOptions()
            try options.set(.credential, to: name, named: "credential")
            credential = options.credential
        }
    }
}
