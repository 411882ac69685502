# The Makefile sets the variables, and fills TREE with what `make install` installs.
name: memkiller
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: admin
priority: optional
maintainer: ${MAINTAINER}
homepage: https://github.com/memkiller/memkiller
license: MIT
description: |
  graceful restarts for Sidekiq workers that leak memory
  A host agent that is woken by eBPF when a worker passes its memory limit,
  lets the running jobs finish, has systemd restart the worker and says why
  in the journal. It needs no change to the application.
depends: [systemd]
umask: 0o022

contents:
  - { src: "${TREE}/usr", dst: /usr, expand: true }
  - { dst: /etc/memkiller, type: dir }
  - { dst: /etc/memkiller/policy.d, type: dir }
  - { src: packaging/policy.yaml, dst: /etc/memkiller/policy.yaml, type: config|noreplace }
  - { src: packaging/default, dst: /etc/default/memkiller, type: config|noreplace, file_info: { mode: 0600 } }
  - { src: LICENSE, dst: /usr/share/licenses/memkiller/LICENSE, type: license, packager: rpm }
  - { src: LICENSE, dst: /usr/share/doc/memkiller/copyright, packager: deb }
  - { src: "${TREE}/changelog.gz", dst: /usr/share/doc/memkiller/changelog.gz, packager: deb, expand: true }
  - { src: packaging/deb/lintian-overrides, dst: /usr/share/lintian/overrides/memkiller, packager: deb }

overrides:
  deb:
    scripts:
      postinstall: packaging/deb/postinst
      preremove: packaging/deb/prerm
      postremove: packaging/deb/postrm
  rpm:
    scripts:
      postinstall: packaging/rpm/post
      preremove: packaging/rpm/preun
      postremove: packaging/rpm/postun
