import NetQueueCore
import NetQueueSystem

// What turning encryption on or off does to every backend. Each then removes its own traces of the earlier form.

extension JobStore {
    /// The metadata of release 0.1.0. Its File backend stored no names, so those values cannot be listed.
    private static var unlistedMetadata: [String] { ["restraints", "cascades", "notified"] }

    /// Writes every job, payload and metadata value again, in the form that the store's codec now gives them.
    package func rewriteAll() throws {
        // A page of jobs with the largest inline bodies makes a commit of 8 MiB.
        let pageSize = 64
        var position: Int? = 0
        while let after = position {
            try transaction {
                let page = try page(after: after, states: [], limit: pageSize)
                for job in page.jobs {
                    try replace(job, with: job)
                    for part in [JobPart.request, .response] {
                        if let payload = try payload(part, of: job.id) { try setPayload(payload, part, of: job.id) }
                    }
                }
                position = page.last
            }
            WatchdogProgress.advance()
        }

        var values = try metadata(withPrefix: "").filter { !StoreCodec.plainMetadata.contains($0.key) }
        for name in Self.unlistedMetadata { values[name] = try metadata(name) }
        var rest = Array(values)[...]
        while !rest.isEmpty {
            try transaction { for (name, value) in rest.prefix(pageSize) { try setMetadata(value, for: name) } }
            rest = rest.dropFirst(pageSize)
            WatchdogProgress.advance()
        }
    }
}

extension QueueFolder {
    /// The codec for the store in this folder, after any conversion. `rewrite` converts the backend's own files, and
    /// then those in `spool` and the set-aside ones follow.
    func prepare(for encryption: StoreEncryption, spool: String, rewrite: (StoreCodec) throws -> Void) throws
        -> StoreCodec
    {
        let keyring = KeyringFile(inQueueFolder: path)
        let refusal = "the disk is too full to \(encryption.isOn ? "encrypt" : "decrypt") the queue in \(path)"
        // Undoing half of a conversion needs room too, so one that would run out is not begun.
        if try encryption.check(keyring), try keyring.read()?.isConverting != true,
            case let missing = try spaceMissing(for: roomToConvert(spool: spool)), missing > 0
        {
            throw InputError(
                "\(refusal). Nothing was changed. Free \(missing.asByteSize), or go back to the earlier setting")
        }
        do {
            return try encryption.prepare(keyring) { codec in
                try rewrite(codec)
                guard let cipher = codec.key?.cipher else { return }
                for folder in [spool, path + "/damaged"] where Files.exists(folder) {
                    try SealedFile.convertFiles(
                        in: folder, sealing: codec.seals, with: cipher, except: DatabaseRecovery.reportName)
                }
            }
        } catch  where error.meansDiskFull {
            throw InputError("\(refusal). No job was lost. Free some space, and start again with either setting")
        }
    }

    /// Room for a second copy of the largest body, or for the database to grow and then be copied.
    private func roomToConvert(spool: String) throws -> Int {
        func largest(in folder: String) throws -> Int {
            guard Files.exists(folder) else { return 0 }
            let files = try Files.names(in: folder).map { folder + "/" + $0 }
                .filter { $0 != reservePath && !Files.exists($0 + "/.") }
            return try files.map { try File($0).size() }.max() ?? 0
        }
        return try max(2 * largest(in: path), largest(in: spool))
    }
}
