import NetQueueCore
import NetQueueJobs

// What temporary ids stand for. Call these inside `access`.
extension CollectionLedger {
    /// A temporary id in a caller's request.
    struct Reference: Sendable {
        /// Nil if the response that has the real id is no longer kept.
        var substitution: Substitution?
        /// Nil until that job is delivered.
        var realID: JSON?
    }

    /// Those of `candidates` that are temporary ids which the caller may use. All other text is an ordinary value.
    func references(among candidates: Set<String>, for caller: CallerResolver.Caller) async throws -> [String:
        Reference]
    {
        func isOwn(_ credential: String?) -> Bool { caller.credentialNames.contains(credential) }
        var references: [String: Reference] = [:]
        let sequences = Array(Set(candidates.compactMap { TemporaryID.sequence(in: $0.utf8) }))
        for start in stride(from: 0, to: sequences.count, by: Self.pageSize) {
            for job in try await jobs.jobs(withSequences: Array(sequences[start...].prefix(Self.pageSize))) {
                guard let entry = entry(for: job), let token = entry.temporaryID, candidates.contains(token),
                    isOwn(job.partition.identity?.name)
                else { continue }
                let substitution = entry.settings.substitution(of: token, by: job.id)
                let isSettled = job.state == .delivered && !pending.withLock { $0.contains(job.id) }
                let realID = isSettled ? try await realID(from: substitution) : nil
                let isKept = realID == nil || job.response?.isWhole == true
                references[token] = Reference(substitution: isKept ? substitution : nil, realID: realID)
            }
        }
        for token in candidates where references[token] == nil {
            guard let known = settled.realID(of: token), isOwn(known.credential) else { continue }
            references[token] = Reference(realID: known.id)
        }
        return references
    }

    /// The id that each temporary id in a job's request has now. An import gives the creating job another id, and so
    /// its record another temporary id.
    func currentIDs(usedBy job: QueuedJob) async throws -> [String: JSON] {
        var ids: [String: JSON] = [:]
        for substitution in job.options.substitutions where TemporaryID.sequence(in: substitution.token.utf8) != nil {
            var id: JSON?
            if !pending.withLock({ $0.contains(substitution.job) }) {
                // Memory comes first here, since this runs for each job of a backlog.
                id = settled.realID(of: substitution.token)?.id
                if id == nil { id = try await realID(from: substitution) }
            }
            ids[substitution.token] =
                id ?? TemporaryID.value(for: substitution.job, as: TemporaryID.type(of: substitution.token))
        }
        return ids
    }

    /// The id that the server gave a record, or nil if it has given none. The job's response counts for as long as it
    /// is kept, since a replay can bring another id than the one that is remembered.
    func realID(from substitution: Substitution) async throws -> JSON? {
        let remembered = settled.realID(of: substitution.token)?.id
        do {
            let id = try await jobs.value(for: substitution)
            return id.idText == nil ? remembered : id
        } catch is InputError {
            return remembered
        }
    }
}

extension CollectionSettings {
    /// What makes the queue replace a temporary id with the real one.
    func substitution(of temporaryID: String, by creator: JobID) -> Substitution {
        var substitution = Substitution(token: temporaryID, job: creator, source: .pointer(idPointer))
        substitution.isWhole = true
        substitution.fallsBackToLocation = true
        return substitution
    }
}

extension TokenRewriter {
    /// Replaces whole values that are temporary ids.
    init(replacing ids: [String: JSON]) {
        self.init { text in
            guard TemporaryID.sequence(in: text) != nil else { return nil }
            return ids[String(decoding: text, as: UTF8.self)].map { Replacement($0) }
        }
    }
}
