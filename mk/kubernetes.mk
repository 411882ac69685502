KUBERNETES_VERSION = 1.34.3
KUBERNETES_PACKAGES = kubernetes-server=$(KUBERNETES_VERSION) kubernetes-client=$(KUBERNETES_VERSION) \
	kubernetes-helm=4.2.0 etcd=3.4.16 coredns=1.8.4
KUBERNETES_PROGRAMS = etcd kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl helm coredns
# The name changes with the two lists, so that neither the cache nor a guest that is up keeps older programs.
KUBERNETES_TOOLS := $(TOOLS)/kubernetes-$(KUBERNETES_VERSION)-$(firstword $(shell echo $(KUBERNETES_PACKAGES) $(KUBERNETES_PROGRAMS) | cksum))

.PHONY: test-k8s cluster-down guest-files-kubernetes

# KEEP_CLUSTER=1 uses the cluster that is up in the guest, and leaves it up. CGROUP_DRIVER is systemd or cgroupfs.
test-k8s: $(KUBERNETES_TOOLS) guest-tools
	@WITH_CHART=1 $(GUEST) test -suite trixie -run '$(value RUN)' -timeout 2h -programs $(KUBERNETES_TOOLS) $(if $(JOURNAL),-env RIG_JOURNAL=1) \
		-env RIG_SIDEKIQ=$(SIDEKIQ) -env KEEP_CLUSTER=$(KEEP_CLUSTER) -env CGROUP_DRIVER=$(CGROUP_DRIVER) ./test/vm/kubernetes

cluster-down:
	@$(GUEST) shell "$$(cat test/vm/cluster/stop.sh)"

$(KUBERNETES_TOOLS):
	@command -v micromamba >/dev/null || { \
		echo "The cluster's programs come from conda-forge. Install micromamba, then run make again." >&2; exit 1; }
	rm -rf $@.partial
	micromamba create --quiet --yes --prefix $@.partial --override-channels --channel conda-forge $(KUBERNETES_PACKAGES)
	mkdir $@.partial/chosen && cd $@.partial/bin && cp -L $(KUBERNETES_PROGRAMS) ../chosen
	mv $@.partial/chosen $@ && rm -r $@.partial

# These runs also take the chart and the image into the guest.
guest-files: $(if $(WITH_CHART),guest-files-kubernetes)

guest-files-kubernetes:
	$(MAKE) image-amd64 DIST=$(STAGE)
	install -D -m 644 $(STAGE)/memkiller-image_amd64.tar $(STAGE)/upload/image.tar
	cp -r $(CHART) $(STAGE)/upload/chart
